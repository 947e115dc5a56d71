package attach

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sync/errgroup"

	"github.com/ktrace/ktrace/bpf/diag"
)

// A witness counts the firings that the kernel keeps from a tracepoint's program, as it does while bpf_prog_active is set on the CPU.
// Before Linux 6.7 the kernel has no such count. The witness is a program on the raw tracepoint, which is run all the same.
type witness struct {
	count   *ebpf.Map
	program *ebpf.Program
}

// watchSkips gives a witness to each load that needs one, and warns of the probes that can have none.
func (p *Probes) watchSkips() {
	var work errgroup.Group
	work.SetLimit(waiters)
	uncounted := make([]bool, len(p.Sites))
	for _, l := range p.loads {
		mayBeSkipped := slices.Contains([]*mechanism{byTracepoint, byKprobe, byKprobeMulti}, l.mechanism) && slices.ContainsFunc(l.sites, (*Site).firesInInterrupts)
		if !mayBeSkipped || p.features().countsMisses { // in this order, since the features cost a reading of the kernel's BTF
			continue
		}
		if l.mechanism == byTracepoint {
			l.witness, _ = p.newWitness() // its sites then get the warning
		}
		for _, site := range l.sites {
			work.Go(func() error {
				uncounted[site.Number] = site.firesInInterrupts() && !p.attachWitness(l, site)
				return nil
			})
		}
	}
	_ = work.Wait() // none fails
	p.warnOfSkips(func(site *Site) bool { return site.Attached() && uncounted[site.Number] })
}

func (p *Probes) attachWitness(l *load, site *Site) bool {
	if l.witness == nil {
		return false
	}
	links, err := attachRawTracepoint(p, l.witness.program, []*Site{site}, atEntry)
	p.mu.Lock()
	defer p.mu.Unlock()
	l.links[atEntry] = append(l.links[atEntry], links...)
	return err == nil
}

func (p *Probes) warnOfSkips(isUncounted func(*Site) bool) {
	var patterns []string
	what := "firings are skipped in an interrupt that lands on another probe"
	for _, r := range p.requests {
		if i := slices.IndexFunc(r.sites, isUncounted); i >= 0 {
			patterns = append(patterns, r.pattern.Text)
			if r.sites[i].Kind.Traits().Returns {
				what = "returns are missed while many calls of one function are under way, or in an interrupt that lands on another probe"
			}
		}
	}
	if len(patterns) > 1 {
		patterns[0] += fmt.Sprintf(" and %d more", len(patterns)-1)
	}
	if len(patterns) > 0 {
		p.warn(&diag.Message{Text: patterns[0] + ": " + what + ", and before Linux 6.7 the kernel does not count them"})
	}
}

func (p *Probes) newWitness() (_ *witness, err error) {
	kernel := p.options.Finder.Kernel()
	queue, hasQueue := findRunQueue(kernel)
	active, hasActive := kernel.PerCPU("bpf_prog_active")
	if !hasQueue || !hasActive {
		return nil, ebpf.ErrNotSupported
	}
	var w witness
	if w.count, err = ebpf.NewMap(&ebpf.MapSpec{Name: "kt_skipped", Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1}); err != nil {
		return nil, err
	}
	// read puts in R0 what lies at an offset from R0, or 0 if that cannot be read.
	read := func(offset int32, size asm.Size) asm.Instructions {
		return asm.Instructions{
			asm.Mov.Reg(asm.R3, asm.R0), asm.Add.Imm(asm.R3, offset), asm.Mov.Imm(asm.R2, int32(size.Sizeof())),
			asm.Mov.Reg(asm.R1, asm.RFP), asm.Add.Imm(asm.R1, -8), asm.FnProbeReadKernel.Call(), asm.LoadMem(asm.R0, asm.RFP, -8, size),
		}
	}
	instructions := slices.Concat(
		asm.Instructions{asm.FnGetCurrentTask.Call()},
		read(int32(queue.toGroup), asm.DWord), read(int32(queue.toQueue), asm.DWord), read(int32(active-queue.place), asm.Word),
		asm.Instructions{
			asm.JEq.Imm(asm.R0, 0, doneLabel),
			asm.LoadMapValue(asm.R1, w.count.FD(), 0), asm.Mov.Imm(asm.R2, 1), asm.StoreXAdd(asm.R1, asm.R2, asm.DWord),
			asm.Mov.Imm(asm.R0, 0).WithSymbol(doneLabel), asm.Return(),
		})
	spec := &ebpf.ProgramSpec{Name: "kt_witness", Type: ebpf.RawTracepoint, License: "GPL", Instructions: instructions}
	if w.program, err = loadProgram(kernel, spec, ebpf.ProgramOptions{}); err != nil {
		return nil, errors.Join(err, w.count.Close())
	}
	return &w, nil
}

func (w *witness) skipped() (count uint64) {
	if w != nil {
		_ = w.count.Lookup(uint32(0), &count) // an array has all its keys
	}
	return count
}

func (w *witness) Close() error {
	if w == nil {
		return nil
	}
	return errors.Join(w.program.Close(), w.count.Close())
}
