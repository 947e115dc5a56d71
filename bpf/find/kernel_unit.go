package find

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/btf/utypes"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/flow"
	"github.com/ktrace/ktrace/internal/binary/location"
)

// A kernelUnit is one compilation unit of the kernel, which is read as a program is. Only the placing
// of a probe differs: the kernel itself proves that an instruction starts there, and may have one.
type kernelUnit struct {
	*program
	image *kernelImage
}

// allUnits, in place of an offset, stands for the whole file.
const allUnits = 1<<64 - 1

func (m *kernelImage) openUnit(offset uint64) (_ *kernelUnit, err error) {
	g := &program{path: m.file.Path, cpu: location.AMD64}
	if probe.Host() == probe.ARM64 {
		g.cpu = location.ARM64
	}
	if offset == allUnits {
		g.file, err = m.parts.Whole()
	} else {
		g.file, err = m.parts.Unit(offset)
	}
	if err != nil {
		return nil, err
	}
	g.symbols = sync.OnceValues(func() ([]elffile.Symbol, error) {
		symbols, err := m.parts.FunctionsOf(g.file)
		return slices.DeleteFunc(symbols, func(s elffile.Symbol) bool { return s.Size == 0 || isPadding(s.Name) }), err
	})
	g.code = sync.OnceValue(func() *flow.Program {
		symbols, _ := g.symbols() // a search has reported the error
		return flow.New(g.file, symbols)
	})
	g.frames, g.inlined = sync.OnceValue(g.readOwnFrames), sync.OnceValues(g.findInlined)
	err = g.file.WithDWARF(func(d elffile.DWARF) error {
		// BTF's types are those that the printers know, and that a function's entry has.
		known := func(kind, name string) btf.Type { return m.kernel.Sole(m.module, kind, name) }
		g.types = utypes.New(utypes.Source{Data: d.Data, Sections: d.Sections, Split: d.Split, Known: known})
		return nil
	})
	return &kernelUnit{g, m}, err
}

func isPadding(symbol string) bool {
	return strings.HasPrefix(symbol, "__pfx_") || strings.HasPrefix(symbol, "__cfi_")
}

// site is program.site for a kprobe.
func (u *kernelUnit) site(name string, at point, owner *utypes.Owner) (*probe.Site, error) {
	site := &probe.Site{
		Name: name, Kind: probe.Kprobe, Target: u.image.module, Func: original(at.function.Name), Symbol: at.function.Name,
		Inside: at.address != at.function.Start || isFragment(at.function.Name) || at.instance != 0, Described: true,
		Placed: &probe.Placement{Within: at.address - at.function.Start},
	}
	if owner != nil && owner.Function != "" {
		site.Func = owner.Function
	}
	running, err := u.image.running(at.address)
	if err != nil && !errors.Is(err, errHiddenAddresses) {
		return nil, fmt.Errorf("%s+%d can have no probe: %w", site.Symbol, site.Placed.Within, err)
	}
	if site.Offset = at.address; site.Target == ktypes.Core {
		text, _ := u.image.text() // running has asked for it
		if at.address < text {
			return nil, fmt.Errorf("%s runs only as the kernel starts", site.Symbol)
		}
		site.Placed.From, site.Offset = textStart, at.address-text
	} else if site.Placed.Hidden = err; err == nil {
		site.Address = running
	}
	return site.WithSignature(func() (*probe.Signature, error) { return u.signature(site, at, owner) }), nil
}

func (u *kernelUnit) signature(site *probe.Site, at point, owner *utypes.Owner) (*probe.Signature, error) {
	at.function.Start += u.image.file.Padding(at.function.Start)
	at.address = max(at.address, at.function.Start)
	point := u.pointAt(site, at)
	point.Loaded = u.image.loaded
	if owner != nil && site.Inside {
		if point.Owner = *owner; owner.Entry == 0 {
			return nil, errors.New("the debug information does not say which call of its function this is; use reg()")
		}
	}
	signature, err := u.signatureAt(site, at, point)
	if err != nil {
		return nil, err
	}
	signature.User, signature.Digest, signature.Results = false, shallowDigest, nil
	if signature.Locals != nil {
		signature.Locals.User = false
	}
	return signature, nil
}

// shallowDigest tells apart the structs of one name in several files. Those that they lead to are mostly all the kernel's.
func shallowDigest(t btf.Type) string {
	for {
		switch under := btf.UnderlyingType(t).(type) {
		case *btf.Pointer:
			t = under.Target
		case *btf.Array:
			t = under.Type
		case *btf.Struct:
			return digestOf(describeMembers(under.Members))
		case *btf.Union:
			return digestOf(describeMembers(under.Members))
		default:
			return ""
		}
	}
}

func digestOf(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }
