package trace

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/kernel/ring"
	"github.com/ktrace/ktrace/runtime/internal/names"
)

// The kinds of loss that user space counts.
const (
	probeMissed     object.CounterKind = "probe_missed"
	probeSkipped    object.CounterKind = "probe_skipped"
	intervalBehind  object.CounterKind = "interval_behind"
	outOfOrder      object.CounterKind = "out_of_order"
	mapStale        object.CounterKind = "map_stale"
	cpuUnsampled    object.CounterKind = "cpu_unsampled"
	speculationFull object.CounterKind = "speculation_full"
	symbolsLost     object.CounterKind = "symbols_lost"
	returnUnseen    object.CounterKind = "return_unseen"
	callForgotten   object.CounterKind = "call_forgotten"
	probesStripped  object.CounterKind = "probes_stripped"
	commandDropped  object.CounterKind = "command_dropped"
	moduleReloaded  object.CounterKind = "module_reloaded"
	cgroupEarly     object.CounterKind = "cgroup_early"
	cgroupUnplaced  object.CounterKind = "cgroup_unplaced"
)

// A wording describes one kind of loss. In text, {n} is the count, {s}, {them} and
// {were} agree with it, and {subject} is the map, probe or builtin.
type wording struct{ text, remedy string }

var wordings = map[object.CounterKind]wording{
	object.RingFull: {
		"{n} event{s} {were} lost, because the output did not keep up",
		"print less (add a predicate, or count in a map), write to a file, or raise perf_rb_pages",
	},
	object.OwnOutput: {
		"{n} event{s} {were} left out, because ktrace caused {them} by writing its output",
		"they would have caused more without end; maps still count them",
	},
	commandDropped: {"{n} command{s} of system() still waited when the run was stopped, and {were} not run", "call system() less often"},
	moduleReloaded: {
		"{subject} has seen nothing since its module was loaded again",
		"a kprobe outlives that only where tracefs is writable; start the trace again",
	},
	object.DepthUnknown: {
		"len gave too few frames {n} time{s}, for a stack that led into a file whose unwind table was not loaded yet", loadedAtStart,
	},
	object.ControlFull: {
		"{n} call{s} to print, clear or zero a map never reached user space; a clear still took effect",
		"print and clear maps less often, such as from an interval probe",
	},
	object.NoScratch: {
		"{n} firing{s} {were} skipped, because too many probes were under way on one CPU",
		"probe fewer functions that call each other, or shorten the actions",
	},
	object.NoEntryArgs: {
		"{n} return{s} {were} skipped, because the function's arguments had not been kept",
		"calls that began before the trace have none; use fexit, or leave args out of the return probe",
	},
	object.ReturnTooDeep: {
		"{n} return{s} {were} missed, because the kernel follows only 64 uretprobes in a thread at a time",
		"that limit holds only with kernel_uretprobe; -v lists the functions",
	},
	returnUnseen: {
		"{n} call{s} had no return that {subject} could see",
		"they ended in code that ktrace cannot follow, by an exception, or not yet; probe the function that it jumps to, or its caller",
	},
	callForgotten: {
		"{n} call{s} {were} forgotten by {subject}, because too many were under way, so their returns may be missing",
		"probe fewer functions or processes",
	},
	probesStripped: {
		"the probes in programs were off for a moment {n} time{s}, after a process ran a set-user-ID program, and missed any calls meanwhile",
		"the kernel takes them off then; trace without -p and --follow to miss none",
	},
	object.MapFull: {
		"{n} update{s} of {subject} {were} dropped, because the map was full",
		"raise max_map_keys, as in config = { max_map_keys = … }, or delete the keys that are done with",
	},
	object.MapBusy: {
		"{n} update{s} of {subject} {were} dropped, because the kernel could not add a key just then",
		"declare the map, as in let {subject} = hash(…), which sets its memory aside at the start",
	},
	object.MapContended: {
		"{n} use{s} of {subject} {were} skipped, because another probe held the key; a read gave zero there",
		"it happens when a probe interrupts another, or a CPU stalls; key the map on tid, or give each probe a map of its own",
	},
	object.Overflow: {"a total in {subject} overflowed 64 bits {n} time{s}, so it is wrong, and so is its average", "divide the values first, or subtract a base"},
	object.ReadFault: {
		"{n} read{s} of memory failed; a string shows a fault marker there, and an integer is zero",
		"check the pointer; a page that the program has not touched yet can be read when the call returns",
	},
	object.DivisionByZero: {"{n} division{s} by zero", "test the divisor first"},
	object.IndexRange:     {"{n} array access{es} {were} out of range", "test the index first"},
	object.LoopCut:        {"{n} loop{s} {were} cut short at the limit on iterations", "loop over less"},
	object.WalkCut:        {"{n} walk{s} over a container of the kernel {were} cut short", "it changed meanwhile, or that is not its head; the entries before the cut were in it"},
	object.HelperFailed:   {"{n} call{s} of {subject} failed", "see its entry in the reference for where it can be used"},
	object.MissingKey:     {"{n} delete{s} from {subject} found no such key", "test with has_key, or use the result of delete"},
	object.NumberCut:      {"{n} number{s} {were} printed cut to 32 bits", "use %ld or %lu in place of %d or %u, or cast to int32 to cut on purpose"},
	object.NoChild:        {"{n} read{s} of cpid gave 0, because there is no command", "start one with -c, or test has_cpid first"},
	probeMissed: {
		"{n} firing{s} of {subject} {were} missed by the kernel, which had no free return slot or was inside another probe",
		"use fentry or fexit if the kernel has them, or probe fewer functions that call each other",
	},
	probeSkipped: {
		"{n} firing{s} of {subject} {were} skipped by the kernel, because a BPF program or map call was running on that CPU",
		"use fentry or rawtracepoint, which only skip themselves; firings that a predicate would refuse are counted too",
	},
	intervalBehind: {"{n} firing{s} of {subject} {were} skipped, because ktrace fell over a second behind", "use a longer interval"},
	outOfOrder: {
		"{n} event{s} {were} shown after a later event of another thread, because a CPU stalled while it wrote them",
		"nothing is missing, and each thread's events are in order; sort by time if it matters",
	},
	mapStale: {
		"{n} print{s} of {subject} showed the map as it was over a second later, because the output did not keep up",
		"print less, or follow the print with clear or zero, which makes it exact",
	},
	cpuUnsampled: {
		"{subject} took no samples on {n} CPU{s} that came online during the run",
		"start the trace again after a suspend, or after CPUs are added",
	},
	speculationFull: {"{n} record{s} {were} dropped, because speculate() had no room for them", "print less between speculate() and commit()"},
	cgroupEarly: {
		"{n} firing{s} in new containers {were} missed, in the moment before ktrace had read their names",
		"that is usually the runtime's own setup; --cgroup with a cgroup around them misses none",
	},
	cgroupUnplaced: {"{n} matching cgroup{s} {were} not traced, because too many match", "choose a cgroup around them with --cgroup"},
	symbolsLost: {
		"{n} notice{s} of new code {were} lost, so some addresses may lack names or have stale ones",
		"trace fewer processes, with -p or --follow",
	},
}

// losses gathers the counts of what fell short from the parts that keep them.
type losses struct {
	manifest    *object.Manifest
	missingKeys bool

	probes    *probes
	maps      *scriptMaps
	snapshots *snapshots
	reader    *ring.Reader
	names     *names.Live
	cgroups   cgroupFilter

	// Delivery keeps these. late counts the records that came after a later one.
	faults                faults
	speculations          speculations
	late, commandsDropped atomic.Uint64
}

func (l *losses) list() []*event.Loss {
	var list lossList
	for i, counter := range l.manifest.Counters {
		if counter.Kind == object.MissingKey && !l.missingKeys {
			continue
		}
		list.add(counter.Kind, l.maps.globals.counters[i].Load(), l.placeOf(counter), counter.Subject)
	}
	for i, m := range l.manifest.Maps {
		list.add(object.MapFull, l.maps.store.Uncarried(i), "", m.Name)
		list.add(object.Overflow, l.maps.store.Overflows(i), l.manifest.Sources.Place(m.Span).String(), m.Name)
		list.add(mapStale, l.snapshots.stale[i].Load(), "", m.Name)
	}
	l.faults.addLosses(&list, l.manifest)
	l.probes.addMisses(&list)
	l.probes.addUnseen(&list, l.maps.globals.exited())
	for _, s := range l.probes.sites {
		list.add(intervalBehind, s.skipped.Load(), "", s.Name)
		if s.Kind.Traits().Shape == probe.Sample {
			list.add(cpuUnsampled, l.reader.Arrivals(), "", s.Name)
		}
	}
	list.add(speculationFull, l.speculations.dropped.Load(), "", "")
	list.add(commandDropped, l.commandsDropped.Load(), "", "")
	list.add(outOfOrder, l.late.Load(), "", "")
	list.add(cgroupEarly, l.cgroups.early.Load(), "", "")
	list.add(cgroupUnplaced, l.cgroups.unplaced.Load(), "", "")
	list.add(symbolsLost, l.names.Lost(), "", "")
	addIncompleteStacks(&list, l.names)
	for _, loss := range list {
		l.word(loss)
	}
	return list
}

// counters is list, with a count of 0 for each of the script's counters that has none yet.
func (l *losses) counters() []*event.Loss {
	list := l.list()
	for _, counter := range l.manifest.Counters {
		zero := event.Loss{Kind: string(counter.Kind), Place: l.placeOf(counter), Subject: counter.Subject}
		isSame := func(loss *event.Loss) bool {
			return loss.Kind == zero.Kind && loss.Place == zero.Place && loss.Subject == zero.Subject
		}
		if (counter.Kind != object.MissingKey || l.missingKeys) && !slices.ContainsFunc(list, isSame) {
			list = append(list, &zero)
		}
	}
	return list
}

func (l *losses) placeOf(counter object.Counter) string {
	if counter.Span == nil {
		return ""
	}
	return l.manifest.Sources.Place(*counter.Span).String()
}

type lossList []*event.Loss

// add joins losses that would read alike, such as those of a macro that is used twice.
func (l *lossList) add(kind object.CounterKind, count uint64, place, subject string) {
	if count == 0 {
		return
	}
	i := slices.IndexFunc(*l, func(loss *event.Loss) bool {
		return loss.Kind == string(kind) && loss.Place == place && loss.Subject == subject
	})
	if i >= 0 {
		(*l)[i].Count += count
		return
	}
	*l = append(*l, &event.Loss{Kind: string(kind), Count: count, Place: place, Subject: subject})
}

func (l *losses) word(loss *event.Loss) {
	kind := object.CounterKind(loss.Kind)
	words := cmp.Or(wordings[kind], stackWordings[kind], wording{text: "{n} loss{es} of the kind " + loss.Kind})
	if kind == object.MapFull || kind == object.MapBusy {
		l.fitToMap(&words, kind, loss.Subject)
	}
	s, es, were, them := "s", "es", "were", "them"
	if loss.Count == 1 {
		s, es, were, them = "", "", "was", "it"
	}
	subject := cmp.Or(loss.Subject, "a map")
	if loss.Subject == "" && (kind == probeMissed || kind == probeSkipped) {
		subject = "probes that share a program" // the kernel counts for the program
	}
	fill := strings.NewReplacer("{n}", fmt.Sprint(loss.Count), "{s}", s, "{es}", es, "{were}", were, "{them}", them, "{subject}", subject)
	loss.Text, loss.Remedy = fill.Replace(words.text), cmp.Or(loss.Remedy, fill.Replace(words.remedy))
}

// fitToMap names the setting that sizes this map.
func (l *losses) fitToMap(words *wording, kind object.CounterKind, name string) {
	index := slices.IndexFunc(l.manifest.Maps, func(m object.Map) bool { return m.Name == name })
	if index < 0 {
		return
	}
	switch m := l.manifest.Maps[index]; {
	case kind == object.MapBusy && (m.Declared || !m.Keyed):
		words.remedy = "a probe interrupted another inside the same map; give each probe a map of its own"
	case kind == object.MapBusy:
	case l.maps.budgeted[index] != "":
		words.remedy = l.maps.budgeted[index] + ", or use fewer keys or smaller values"
	case m.Declared:
		words.remedy = "raise the size in the map's declaration, or delete the keys that are done with"
	case !m.Keyed:
		words.remedy = "its cleared values wait to be printed: clear it less often, or read the output faster"
	default:
		words.remedy = fmt.Sprintf("raise max_map_keys, as in config = { max_map_keys = %d }, or delete the keys that are done with", 4*uint64(l.maps.sizes[index]))
		if m.Cleared {
			words.remedy += "; cleared keys count until the output has caught up with their clear"
		}
	}
}
