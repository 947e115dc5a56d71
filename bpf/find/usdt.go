package find

import (
	"debug/elf"
	"fmt"
	"slices"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
	"github.com/ktrace/ktrace/internal/binary/location"
)

func (g *program) markers(p probe.Pattern, shown string) (found match, err error) {
	markers, err := g.file.Markers()
	if err != nil {
		return found, err
	}
	var known, providers []string
	for _, marker := range markers {
		if !fits(p.Provider, marker.Provider) {
			continue
		}
		if known = append(known, marker.Name); !probe.Match(p.Name, marker.Name) {
			continue
		}
		address, err := g.placeMarker(marker)
		if err != nil {
			return match{}, err
		}
		site := &probe.Site{Kind: p.Kind, Target: g.path, Symbol: marker.Name, Address: address, Operands: marker.Operands, Inside: true}
		site.Narrow = g.cpu.WordSize == 4
		site.WithFacts(func(name string) string { return g.fact(site, name) }).WithSignature(func() (*probe.Signature, error) { return g.markerSignature(site), nil })
		site.Name = fmt.Sprintf("usdt:%s:%s:%s", probe.Quote(shown), marker.Provider, marker.Name)
		var placed bool
		if site.Offset, placed = g.offset(address, elf.PF_X); placed && marker.Semaphore != 0 {
			site.Semaphore, placed = g.offset(marker.Semaphore, elf.PF_W)
		}
		if !placed {
			return match{}, fmt.Errorf("its USDT note for %s is damaged: it points outside the file's code or data", marker.Name)
		}
		found.sites, providers = append(found.sites, site), append(providers, marker.Provider)
	}
	slices.Sort(providers)
	if providers = slices.Compact(providers); len(providers) > 1 && p.Provider == "" && !p.Wildcard() {
		return match{}, fmt.Errorf("the providers %q each have a probe %q; name one, or * for all", providers, p.Name)
	}
	if len(found.sites) == 0 && p.Provider != "" {
		shown = "provider " + p.Provider + " of " + shown
	}
	if len(found.sites) == 0 {
		return found, missing(p, shown, "USDT probe", slices.Values(known))
	}
	return found, nil
}

// placeMarker returns where a marker's breakpoint goes.
func (g *program) placeMarker(marker elffile.Marker) (uint64, error) {
	nop, ok := instructions.SetOf(g.file.Machine()).Decode(g.file.Read(marker.Address, instructions.MaxLength), marker.Address)
	if !ok || !nop.Transparent || nop.Hazard != instructions.None && nop.Hazard != instructions.Patched {
		return 0, fmt.Errorf("its USDT note for %s is damaged: it points at no nop", marker.Name)
	}
	if nop.Hazard == instructions.None {
		return marker.Address, nil
	}
	function, known := g.functionAt(marker.Address)
	if !known {
		return 0, fmt.Errorf("its USDT site %s can have no probe: %s", marker.Name, instructions.Patched)
	}
	address, err := g.code().Place(function, marker.Address)
	if err != nil {
		return 0, fmt.Errorf("its USDT site %s can have no probe: %w", marker.Name, err)
	}
	return address, nil
}

func (g *program) markerSignature(site *probe.Site) *probe.Signature {
	operands := make([]location.Variable, len(site.Operands))
	for i := range operands {
		o, err := g.operand(site, i)
		t := &btf.Int{Name: fmt.Sprint("uint", 8*o.Size), Size: uint32(o.Size)}
		if o.Signed {
			t.Name, t.Encoding = t.Name[1:], btf.Signed
		}
		if operands[i] = (location.Variable{Type: t, Location: o.Location()}); err != nil {
			operands[i].Location = location.Nowhere(err.Error())
		}
	}
	signature := probe.Layout{Arch: probe.Host(), Kept: true}.Arguments(operands)
	signature.Raw = true
	return signature
}

// Operand says where an argument of a USDT probe is. Its symbol is added to its value.
func (ps *Programs) Operand(site *probe.Site, index int) (location.Operand, error) {
	program, err := ps.open(site.Target)
	if err != nil {
		return location.Operand{}, err
	}
	return program.operand(site, index)
}

func (g *program) operand(site *probe.Site, index int) (location.Operand, error) {
	text := site.Operands[index]
	o, err := location.ParseOperand(g.cpu, text)
	if err == nil && o.Symbol != "" {
		var symbol elffile.Symbol
		symbol, err = g.symbolAt(site, o.Symbol, true)
		if o.Value += int64(symbol.Start); o.Base == g.cpu.IP {
			o.Value -= int64(site.Address)
		}
	}
	if err != nil {
		return o, fmt.Errorf("it is at %q: %s", text, err.Error())
	}
	return o, nil
}

// LateSemaphore returns the address, as linked, of a USDT probe's semaphore if the kernel will fail to set it in a new process.
// It then takes the first writable mapping of the file's page, and until the program has started that is its RELRO.
func (ps *Programs) LateSemaphore(site *probe.Site) (address uint64, is bool) {
	if site.Semaphore == 0 {
		return 0, false
	}
	program, err := ps.open(site.Target)
	if err != nil {
		return 0, false
	}
	address, _ = program.file.Address(site.Semaphore - program.start)
	return address, program.file.SharesPageWithRelro(address)
}

// Start returns the place of a program's first instruction.
func (ps *Programs) Start(path string) (*probe.Site, error) {
	program, err := ps.open(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	entry := program.file.Entry()
	return program.site(probe.Uprobe, path, point{function: elffile.Symbol{Start: entry, Type: elf.STT_FUNC}, address: entry}, new(coverage))
}
