package attach

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// The kernel raises a USDT probe's semaphore in a new process as its file is mapped, and
// in a file that lld has laid out it raises the wrong copy of the page. So the command
// is stopped at its program's first instruction, and ktrace raises the right one.

// prepareSemaphores returns nil, or a function that waits for the command to start and then sets its semaphores.
func (p *Probes) prepareSemaphores() func(context.Context) {
	late := map[*Site]uint64{}
	var name string
	for _, site := range p.Sites {
		if address, is := p.options.Finder.Programs().LateSemaphore(site.Site); is && site.Attached() {
			late[site], name = address, site.Name
		}
	}
	if len(late) == 0 {
		return nil
	}
	if p.options.Follow || len(p.options.PIDs) == 0 && p.options.Child == 0 {
		p.tell("%s will not fire in processes that start later, but for the -c command: the kernel misses its semaphore where lld has put it", name)
	}
	if p.options.Child == 0 {
		return nil
	}
	trap, err := p.stopAtStart()
	if err != nil {
		p.tell("%s may not fire: cannot set its semaphore: %v", name, err)
		return nil
	}
	return func(ctx context.Context) {
		for !proc.Stopped(p.options.Child) && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		release(trap)
		for site, address := range late {
			if err := p.raiseSemaphore(site, address); err != nil && ctx.Err() == nil {
				p.tell("%s may not fire: cannot set its semaphore: %v", site.Name, err)
			}
		}
		if proc.Stopped(p.options.Child) {
			_ = unix.Kill(p.options.Child, unix.SIGCONT) // it fails only if it has been killed since
		}
	}
}

func (p *Probes) stopAtStart() ([]*probeLink, error) {
	path, err := exec.LookPath(p.options.Command)
	if err != nil {
		return nil, err
	}
	site, err := p.options.Finder.Programs().Start(path)
	if err != nil {
		return nil, err
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "kt_stop", Type: ebpf.Kprobe, License: "GPL", Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R1, int32(unix.SIGSTOP)), asm.FnSendSignal.Call(), asm.Mov.Imm(asm.R0, 0), asm.Return(),
	}})
	if err != nil {
		return nil, err
	}
	defer program.Close()
	attr := unix.PerfEventAttr{Ext2: site.Offset}
	if attr.Type, err = uprobeSource(); err != nil {
		return nil, err
	}
	event, err := openProbe(attr, site.Target, p.options.Child)
	if err != nil {
		return nil, err
	}
	held, err := linkEvent(program, event, 0)
	if err != nil {
		return nil, err
	}
	return []*probeLink{held}, nil
}

// raiseSemaphore sets one that the kernel has left at 0. The kernel lowers it again when the probe is taken off.
func (p *Probes) raiseSemaphore(site *Site, linked uint64) error {
	file, err := p.options.Finder.Programs().OpenFile(site.Site)
	if err != nil {
		return err
	}
	for _, m := range proc.CodeMappings(p.options.Child) {
		if !file.Is(m.FileID) || site.Offset-m.Offset >= m.End-m.Start {
			continue
		}
		memory, err := os.OpenFile(proc.Path(p.options.Child, "mem"), os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer memory.Close()
		address, count := int64(m.Start+site.Offset-m.Offset+linked-site.Address), make([]byte, 2)
		if _, err = memory.ReadAt(count, address); err == nil && binary.NativeEndian.Uint16(count) == 0 {
			_, err = memory.WriteAt(binary.NativeEndian.AppendUint16(nil, 1), address)
		}
		return err
	}
	return fmt.Errorf("the command has not loaded %s at its start", site.Target)
}
