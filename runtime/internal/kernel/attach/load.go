package attach

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/internal/system/machine"
	"github.com/ktrace/ktrace/runtime/internal/kernel/host"
)

// loadProgram loads one program. Only a collection can be given BTF that is already decoded.
func loadProgram(kernel *ktypes.Kernel, spec *ebpf.ProgramSpec, options ebpf.ProgramOptions) (_ *ebpf.Program, err error) {
	var collection *ebpf.Collection
	load := func(cache *btf.Cache) {
		programs := map[string]*ebpf.ProgramSpec{spec.Name: spec}
		collection, err = ebpf.NewCollectionWithOptions(&ebpf.CollectionSpec{Programs: programs}, ebpf.CollectionOptions{Cache: cache, Programs: options})
	}
	if spec.Type == ebpf.Tracing {
		kernel.UseCache(load)
	} else {
		load(nil)
	}
	if err != nil {
		return nil, err
	}
	return collection.DetachProgram(spec.Name), nil
}

func needsRelocation(instructions asm.Instructions) bool {
	return slices.ContainsFunc(instructions, func(i asm.Instruction) bool { return btf.CORERelocationMetadata(&i) != nil })
}

// load loads the parts as one program for sites that are alike.
func (p *Probes) load(m *mechanism, parts []part, sites []*Site) (*ebpf.Program, error) {
	site := sites[0]
	spec, err := p.assemble(m, parts)
	if err == nil && m.target != nil {
		err = m.target(p, site, spec)
	}
	if err != nil {
		return nil, err
	}
	if parts[0].name == pageIn {
		spec.Flags |= unix.BPF_F_SLEEPABLE
	}
	if m.filter != nil {
		var table io.Closer
		if spec.Instructions, table, err = m.filter(p, sites, spec.Instructions); err != nil {
			return nil, err
		}
		defer table.Close()
	}
	if spec.AttachTarget != nil {
		defer spec.AttachTarget.Close()
	}
	options := ebpf.ProgramOptions{LogSizeStart: uint32(p.options.Config.LogSize)}
	if p.options.Log != nil {
		options.LogLevel = ebpf.LogLevelStats
	}
	// Without KernelTypes a relocation indexes the BTF of the kernel and of every module.
	if needsRelocation(spec.Instructions) {
		if options.KernelTypes, err = p.layouts(); err != nil {
			return nil, err
		}
	}
	program, err := loadProgram(p.options.Finder.Kernel(), spec, options)
	if err != nil && options.LogLevel != 0 { // the statistics do not say where it went wrong
		options.LogLevel = 0
		program, err = loadProgram(p.options.Finder.Kernel(), spec, options)
	}
	var rejection *ebpf.VerifierError
	switch {
	case err == nil:
		if m, known := marginOf(spec.Instructions, program); known {
			p.logf("%s: %v", site.Name, m)
		}
		return program, nil
	case errors.As(err, &rejection) && (m.layout != trampoline || len(visited(rejection.Log)) > 0) && verdict(rejection.Log) != "":
		return nil, &rejected{p.locate(site, spec.Instructions, rejection.Log), rejection.Log}
	case m.layout == trampoline:
		return nil, explainTrampoline(err)
	}
	return nil, explain(err)
}

// stubSuffix ends the name of a type that stands for one of the kernel's, to be relocated.
const stubSuffix = "___kt"

// relocationTargets returns the kernel's layouts of the types that the object has stubs of.
func (p *Probes) relocationTargets() (*btf.Spec, error) {
	var names []string
	for t, err := range p.spec.Types.All() {
		if err != nil {
			return nil, fmt.Errorf("the object's BTF is damaged: %w", err)
		}
		if name, isStub := strings.CutSuffix(t.TypeName(), stubSuffix); isStub {
			names = append(names, name)
		}
	}
	return p.options.Finder.Kernel().Layouts(names)
}

// rejected is the verifier's refusal of a program.
type rejected struct {
	message *diag.Message
	log     []string
}

func (r *rejected) Error() string { return r.message.Text }

var instructionLine = lazy.Regexp(`^(\d+): \([0-9a-f]{2}\) `)

// visited lists the instructions in a verifier's log, in its order.
func visited(log []string) (offsets []int) {
	for _, line := range log {
		if match := instructionLine().FindStringSubmatch(line); match != nil {
			offset, _ := strconv.Atoi(match[1])
			offsets = append(offsets, offset)
		}
	}
	return offsets
}

// verdict returns the line of a verifier's log that says what is wrong.
func verdict(log []string) string {
	// Linux 7.3 goes on to explain it at length.
	if i := slices.IndexFunc(log, func(line string) bool { return strings.HasPrefix(line, "Verification failed:") }); i >= 0 {
		log = log[:i]
	}
	for _, line := range slices.Backward(log) {
		statistics := strings.HasPrefix(line, "processed ") || strings.HasPrefix(line, "verification time") || strings.HasPrefix(line, "stack depth")
		if line = strings.TrimSpace(line); line != "" && !statistics {
			return line
		}
	}
	return ""
}

// locate words a rejection, at the last line of the script that the verifier came through.
func (p *Probes) locate(site *Site, instructions asm.Instructions, log []string) *diag.Message {
	lines := map[int]*btf.Line{}
	var current *btf.Line
	for walk := instructions.Iterate(); walk.Next(); {
		if source := walk.Ins.Source(); source != nil {
			current, _ = source.(*btf.Line)
		}
		lines[int(walk.Offset)] = current
	}
	span := site.Span
	for _, offset := range slices.Backward(visited(log)) {
		if found, ok := scriptLine(p.manifest.Sources, lines[offset]); ok {
			span = found
			break
		}
	}
	reason := verdict(log)
	hint := "-v shows the verifier's log; please report this, with the script and that log"
	switch {
	// Where bpf_probe_read_kernel is missing, the loader puts bpf_probe_read in its place.
	case strings.Contains(reason, "bpf_probe_read") && host.CheckLockdown() != nil:
		return p.manifest.Sources.Errorf(span, "this probe needs BPF's helpers for reading memory, which the kernel's lockdown forbids").
			WithHint(machine.LockdownRemedy)
	case strings.Contains(reason, "bpf_probe_write_user"):
		return p.manifest.Sources.Errorf(span, "the kernel refuses write_user, as it does in lockdown and without CAP_SYS_ADMIN").
			WithHint("see /sys/kernel/security/lockdown; Secure Boot turns lockdown on")
	case strings.Contains(reason, "unknown func"), strings.Contains(reason, "cannot use helper"), strings.Contains(reason, "not allowed"):
		hint = "this kernel does not allow that builtin in this kind of probe; -v shows the verifier's log"
	case strings.Contains(reason, "too large"), strings.Contains(reason, "too complex"), strings.Contains(reason, "Too large"):
		hint = "split the action, or unroll and nest less; -v shows the verifier's log"
	}
	return p.manifest.Sources.Errorf(span, "the kernel's verifier rejects this for %s: %s", site.Name, reason).WithHint(hint)
}

// scriptLine returns the text of a line, if that is in the script and not in the support code.
func scriptLine(sources diag.Sources, line *btf.Line) (span diag.Span, ok bool) {
	if line == nil {
		return span, false
	}
	name := line.FileName()[strings.LastIndexByte(line.FileName(), '/')+1:]
	if _, err := fmt.Sscanf(name, "script%d", &span.Source); err != nil || span.Source < 0 || span.Source >= len(sources) {
		return span, false
	}
	number := uint32(0)
	for text := range strings.Lines(sources[span.Source].Text) {
		if number++; number == line.LineNumber() {
			span.Start += len(text) - len(strings.TrimLeft(text, " \t"))
			span.End = span.Start + len(strings.TrimSpace(text))
			return span, true
		}
		span.Start += len(text)
	}
	return span, false
}
