package test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"testing"
)

const (
	tracefs    = "/sys/kernel/tracing"
	categories = "block cgroup compaction ext4 fib fib6 filelock filemap iomap irq jbd2 kmem mmap napi neigh net oom pagemap percpu qdisc " +
		"sched signal skb sock task tcp timer udp vmscan workqueue writeback"
	// chatty tracepoints would only fill the kernel's buffer.
	chatty = `kmem_cache_|kfree$|mm_page_free|rss_stat|ext4_es_lookup|ext4_fc_track`
)

// A firing is one event of a tracepoint, as either side has it.
type firing struct {
	time          uint64
	context, text string
}

// A tracepoint has the kernel's lines for each CPU, and takes them apart by the conversions of its format.
type tracepoint struct {
	lines       map[int][]firing
	pattern     *regexp.Regexp
	keys, verbs []string
	fields      []string
}

// TestTracepointText holds out(args) to the kernel's own text, event by event.
func TestTracepointText(t *testing.T) {
	if !inGuest() {
		t.Skip("it traces the whole system, so TestGuest runs this")
	}
	const instance = tracefs + "/instances/text"
	w := newWorkshop(t, "tracepoints", "INSTANCE="+instance)
	shell := w.run
	defer shell(`rmdir $INSTANCE`)
	shell(`modprobe -a ext4 loop veth; mkdir mnt $INSTANCE; mkfs.ext4 -q -b 4096 -E lazy_itable_init=0 disk.img 32M >&2; cc -w -o traffic $SOURCES/traffic.c
		cd $INSTANCE; echo 0 >tracing_on; echo boot >trace_clock; echo nohash-ptr >trace_options; echo 16000 >buffer_size_kb`)
	points := map[string]*tracepoint{}
	var probes []string
	for category := range strings.FieldsSeq(categories) {
		formats, _ := filepath.Glob(instance + "/events/" + category + "/*/format")
		for _, format := range formats {
			if name := filepath.Base(filepath.Dir(format)); !regexp.MustCompile(chatty).MatchString(name) {
				points[name], probes = readTracepoint(t, format), append(probes, "t:"+category+":"+name)
				must(t, os.WriteFile(filepath.Dir(format)+"/enable", []byte("1"), 0))
			}
		}
	}
	// The workload's processes, and the kernel's threads that serve them, but not ktrace.
	script := "config = { missing_probes = warn }\n" + strings.Join(probes, ",\n") +
		` /comm != "ktrace" && @seen[probe] < 25 && @began/ { @seen[probe]++; out(args) }
		t:syscalls:sys_enter_mount { @began = 1 } end { clear(@seen); clear(@began) }`
	w.write("all.kt", script)
	shell(`ktrace record --depth 0 -o all.ktr -c "bash $SOURCES/workload.sh" all.kt`)
	last := readKernelText(shell(`cat $INSTANCE/trace`), points)

	c := comparison{named: map[string]bool{}, kinds: map[string]bool{}, differing: map[string]string{}, computed: map[string]bool{}}
	lines := strings.Split(shell(`ktrace report --view full all.ktr | grep -a ' tracepoint:'`), "\n")
	for i, line := range strings.Split(strings.TrimSpace(shell(`ktrace report -f json all.ktr | grep -a '^{"type":"record"'`)), "\n") {
		var record struct {
			Nsecs          uint64
			CPU            int
			Probe, Context string
			Data           struct{ Args map[string]json.RawMessage }
		}
		must(t, json.Unmarshal([]byte(line), &record))
		name := record.Probe[strings.LastIndexByte(record.Probe, ':')+1:]
		_, text, _ := strings.Cut(lines[i], record.Probe)
		if record.Nsecs < last {
			c.compare(name, points[name], record.CPU, firing{record.Nsecs, record.Context, text}, record.Data.Args)
		}
	}
	c.judge(t)
}

func readTracepoint(t *testing.T, path string) *tracepoint {
	text, err := os.ReadFile(path)
	must(t, err)
	p := &tracepoint{lines: map[int][]firing{}}
	for _, field := range regexp.MustCompile(`field:.*?(\w+)(\[.*\])?;`).FindAllSubmatch(text, -1) {
		p.fields = append(p.fields, string(field[1]))
	}
	format := regexp.MustCompile(`print fmt: "((?:[^"\\]|\\.)*)"`).FindSubmatch(text)
	rest, pattern := strings.NewReplacer(`\"`, `"`, `\n`, "").Replace(string(format[1])), "^"
	for conversion := regexp.MustCompile(`%[-#0-9.*]*[hlLz]*([diuxXocs]|p[A-Za-z0-9]*)`); ; {
		at := conversion.FindStringSubmatchIndex(rest)
		if at == nil {
			break
		}
		verb, key := rest[at[2]:at[3]], regexp.MustCompile(`(?:^[ ,:]*(\w+)[: ]+|(\w+)=)(?:0x)?$`).FindStringSubmatch(rest[:at[0]])
		p.verbs, p.keys = append(p.verbs, verb), append(p.keys, strings.Join(append(key, "")[1:], ""))
		value := map[string]string{"d": `-?\d+`, "i": `-?\d+`, "u": `\d+`, "o": `\d+`, "x": `(?:0x)?[0-9a-f]+`, "c": "."}[verb]
		if value == "" {
			value = ".*?"
		}
		pattern, rest = pattern+regexp.QuoteMeta(rest[:at[0]])+" *?("+value+") *?", rest[at[1]:]
	}
	p.pattern = regexp.MustCompile(pattern + regexp.QuoteMeta(strings.TrimSpace(rest)) + " *$")
	return p
}

// readKernelText gives each tracepoint its lines, and returns the time of the last.
func readKernelText(trace string, points map[string]*tracepoint) (last uint64) {
	heading := regexp.MustCompile(`^.{17,24}? \[(\d+)\] ..(.)\S* +(\d+)\.(\d{6}): (\w+): `)
	for line := range strings.SplitSeq(trace, "\n") {
		m := heading.FindStringSubmatch(line[:min(len(line), 110)])
		if m == nil || points[m[5]] == nil {
			continue
		}
		cpu, _ := strconv.Atoi(m[1])
		microseconds, _ := strconv.ParseUint(m[3]+m[4], 10, 64)
		last = 1000 * microseconds
		context := map[string]string{"s": "softirq", "h": "hardirq", "H": "hardirq", "z": "nmi", "Z": "nmi"}[m[2]]
		points[m[5]].lines[cpu] = append(points[m[5]].lines[cpu], firing{last, context, line[len(m[0]):]})
	}
	return last
}

type comparison struct {
	events, values, interrupts int
	// These go by a tracepoint's name, and all but kinds by the number of a conversion too.
	kinds, named, computed map[string]bool
	differing              map[string]string
}

func (c *comparison) compare(name string, p *tracepoint, cpu int, ours firing, numbers map[string]json.RawMessage) {
	// The kernel writes its line first. An interrupt may come between the two, with a line of its own.
	lines := p.lines[cpu]
	i := sort.Search(len(lines), func(i int) bool { return lines[i].time > ours.time+500 }) - 1
	for i >= 0 && lines[i].context != ours.context && lines[i].context != "" {
		i--
	}
	if i < 0 || lines[i].context != ours.context || ours.time-min(lines[i].time, ours.time) > 1e9 {
		c.differing[name] = fmt.Sprintf("the kernel has no line in the context %q for%s", ours.context, ours.text)
		return
	}
	pieces := p.pattern.FindStringSubmatch(lines[i].text)
	if pieces == nil {
		return
	}
	c.events, c.kinds[name] = c.events+1, true
	if ours.context != "" {
		c.interrupts++
	}
	for n, piece := range pieces[1:] {
		id, verb := fmt.Sprintf("%s #%d %s", name, n, p.keys[n]), p.verbs[n]
		shown, isField := p.field(ours.text, p.keys[n])
		if isField && regexp.MustCompile(`^[A-Z]`).MatchString(shown) { // a name, where the kernel has the number
			shown += " " + string(numbers[p.keys[n]])
		}
		agrees := holds(shown, piece, verb)
		isName := strings.ContainsAny(verb[:1], "scp") && verb != "p" && verb != "px" && !strings.Contains(ours.text, `"`+piece+`"`) &&
			regexp.MustCompile(`[A-Z.:]|[g-wyz]`).MatchString(piece) && piece != "(null)"
		switch was, seen := c.named[id]; {
		case isName:
			c.named[id] = holds(ours.text, piece, verb) && (was || !seen)
		case agrees:
			c.values++
		case isField && !regexp.MustCompile(`^"[A-Z_]+"$`).Match(numbers[p.keys[n]]): // JSON has only an enum's name
			c.differing[id] = fmt.Sprintf("%q in\n\t%s\n\t%s", piece, lines[i].text, ours.text)
		default:
			c.computed[id] = true
		}
	}
}

// field returns the text of one field or, if the kernel's word is not the name of any, all of the text.
func (p *tracepoint) field(text, name string) (shown string, isField bool) {
	_, shown, isField = strings.Cut(text, " "+name+"=")
	if !isField || name == "" {
		return text, false
	}
	for _, other := range p.fields {
		shown, _, _ = strings.Cut(shown, " "+other+"=")
	}
	return shown, true
}

var atom = regexp.MustCompile(`-?\w+`)

// holds reports whether each word and number of the kernel's is in ktrace's text.
func holds(text, piece, verb string) bool {
	base := map[string]int{"x": 16, "X": 16, "p": 16, "px": 16, "o": 8}[verb]
	if piece = strings.TrimSpace(piece); verb == "pS" || verb == "ps" { // ktrace has a decimal offset, and no size or module
		piece = regexp.MustCompile(`\+0x.*| \[.*`).ReplaceAllString(piece, "")
	}
	if strings.Contains(text, piece) && verb[0] != 'p' && !strings.ContainsAny(piece, "0123456789") || piece == "(null)" {
		return true
	}
	shown := atom.FindAllString(strings.NewReplacer("NULL", "0", "false", "0 false", "true", "1 true", "ms", " ms").Replace(text), -1)
	for _, word := range atom.FindAllString(piece, -1) {
		number, isNumber := parseNumber(word, base)
		same := func(ours string) bool {
			n, ok := parseNumber(ours, 0)
			return ours == word || strings.HasSuffix(ours, "_"+word) || isNumber && ok && (n == number || n == uint64(uint32(number)) || n == uint64(int32(number)))
		}
		if !slices.ContainsFunc(shown, same) {
			return false
		}
	}
	return true
}

func parseNumber(word string, base int) (uint64, bool) {
	if base == 16 {
		word = strings.TrimPrefix(word, "0x")
	}
	if n, err := strconv.ParseInt(word, base, 64); err == nil {
		return uint64(n), true
	}
	n, err := strconv.ParseUint(word, base, 64)
	return n, err == nil
}

func (c *comparison) judge(t *testing.T) {
	for _, id := range slices.Sorted(maps.Keys(c.differing)) {
		t.Errorf("%s: %s", id, c.differing[id])
	}
	var unnamed []string
	for _, id := range slices.Sorted(maps.Keys(c.named)) {
		if !c.named[id] {
			unnamed = append(unnamed, id)
		}
	}
	t.Logf("%d kinds, %d events (%d in interrupts), %d equal values; %d of %d named fields have the name, but not %q; the kernel computes %q",
		len(c.kinds), c.events, c.interrupts, c.values, len(c.named)-len(unnamed), len(c.named), unnamed, slices.Sorted(maps.Keys(c.computed)))
	if len(c.kinds) < 200 || 20*len(unnamed) > len(c.named) || c.interrupts == 0 {
		t.Error("too few kinds, names or interrupts")
	}
}
