package attach

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/ktypes"
)

// A trampoline and kprobe.multi keep their module from being removed. A single kprobe does not, and dies with
// it. One that is defined in tracefs is set again each time that the module loads, before its first instruction.

func (s *Site) inModule() bool { return s.Target != "" && s.Target != ktypes.Core }

func (p *Probes) linkInModule(program *ebpf.Program, site *Site, at stage) ([]*probeLink, error) {
	d, err := p.kprobeDefinitions()
	if err != nil {
		return nil, &refusal{reason: fmt.Sprintf("waiting for a module needs tracefs: %v", err), hint: "load the module first"}
	}
	name, id, err := d.add(definedProbe{fmt.Sprintf("%s+%d", qualifiedName(site), site.Offset), at == atReturn})
	if err != nil {
		return nil, err
	}
	links, err := p.linkProbe(program, site, unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: id}, "", everyProcess)
	if err != nil {
		return nil, errors.Join(err, d.remove(name))
	}
	links[0].undefine = func() error { return d.remove(name) }
	return links, nil
}

func moduleFolder(site *Site) (os.FileInfo, error) {
	return os.Stat(filepath.Join("/sys/module", site.Target))
}

// noteModule remembers which loading of its module a site is in, for a probe that will not outlive that.
func (p *Probes) noteModule(site *Site) {
	if folder, err := moduleFolder(site); err == nil {
		p.mortal.Store(site, folder)
	}
}

// Outlived lists the sites whose probes have died with their module, which has been loaded again since.
func (p *Probes) Outlived() (sites []*Site) {
	p.mortal.Range(func(key, value any) bool {
		site, _ := key.(*Site)
		then, _ := value.(os.FileInfo)
		if now, err := moduleFolder(site); err == nil && !os.SameFile(now, then) {
			sites = append(sites, site)
		}
		return true
	})
	slices.SortFunc(sites, func(a, b *Site) int { return strings.Compare(a.Name, b.Name) })
	return sites
}
