package find

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/utypes"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/location"
	"github.com/ktrace/ktrace/internal/binary/prologue"
	"github.com/ktrace/ktrace/internal/lazy"
)

// A value is taken from where the DWARF says that it is. At a function's entry that often names a slot
// in a frame that is yet to be made, and then the prologue shows what goes there. Failing that, the
// calling convention is asked, but only if the compiler is sure to have kept to it.

func (g *program) pointAt(site *probe.Site, at point) utypes.Point {
	point := utypes.Point{Start: at.function.Start, Symbol: original(at.function.Name), Instance: at.instance, Line: at.line, OnLine: at.line > 0}
	point.Frame = location.Frame{CPU: g.cpu, PC: at.address, AtEntry: !site.Inside, CFA: func() location.Operations { return g.cfa(at.address, !site.Inside) }}
	point.CFAAt = func(address uint64) location.Operations { return g.cfa(address, false) }
	if !site.Narrow {
		point.Prologue = func(end uint64) *prologue.Effect {
			const longest = 4096
			if end < at.address || end > at.address+longest {
				return nil
			}
			return prologue.Run(g.file.Machine(), g.file.Read(at.address, end-at.address))
		}
	}
	if site.Inside {
		if places, _ := g.file.Places(at.address); at.line == 0 && len(places) > 0 {
			point.Line = places[len(places)-1].Line
		}
	}
	return point
}

func (g *program) scope(site *probe.Site, point utypes.Point) (scope *utypes.Scope, err error) {
	instead := map[bool]string{false: "use arg0, arg1, … with casts", true: "use reg()"}[site.Inside]
	var undescribed error
	switch err = g.withTypes(func(types *utypes.Program) { scope, undescribed = types.Scope(point) }); {
	case errors.Is(err, elffile.ErrNoDWARF):
		return nil, fmt.Errorf("%s has no debug information; build it with -g, install its debug package, or %s", g.path, instead)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", g.path, err)
	case undescribed != nil:
		return nil, fmt.Errorf("%s in %s: %w; %s", site.Func, g.path, undescribed, instead)
	case strings.HasSuffix(site.Symbol, ".abi0"):
		return nil, fmt.Errorf("%s is in assembly, or leads to it; use reg()", site.Func)
	}
	return scope, nil
}

func (g *program) signature(site *probe.Site, at point) (*probe.Signature, error) {
	return g.signatureAt(site, at, g.pointAt(site, at))
}

func (g *program) signatureAt(site *probe.Site, at point, point utypes.Point) (*probe.Signature, error) {
	scope, err := g.scope(site, point)
	if err != nil {
		return nil, err
	}
	arch := probe.Host()
	layout := probe.Layout{Arch: arch, Registers: arch.Arguments, AtEntry: !site.Inside, Kept: site.Kind == probe.Uretprobe}
	usual := conventional(scope, site.Narrow)
	switch {
	case site.Narrow:
		layout.Registers, layout.AtEntry = nil, false
	case scope.Language == utypes.Go:
		layout.Registers = arch.GoArguments[:probe.AreaRegisters]
	}
	switch {
	case site.Inside:
	case scope.Language == utypes.Go && !site.Narrow:
		g.locateGo(scope, site.Symbol)
	default:
		locateAtEntry(scope, at.function, usual)
	}

	signature := layout.Arguments(scope.Params)
	signature.Digest = g.digest
	if site.Narrow && !site.Inside {
		signature.Operations = append(probe.NarrowOperations(), signature.Operations...)
	} else if scope.Language == utypes.Go {
		signature.Registers = layout.Registers
	}
	if scope.Language != utypes.Go && !site.Narrow {
		signature.Numbered = numbered(scope, usual)
	}
	if site.Inside && at.instance == 0 {
		signature.Locals = probe.Layout{Arch: arch}.Values(scope.Locals)
	} else if !site.Inside {
		addResults(signature, scope, site)
	}
	return signature, nil
}

// conventional returns where the calling convention has each parameter.
func conventional(scope *utypes.Scope, narrow bool) []location.Location {
	arch, proto := probe.Host(), scope.Prototype()
	for i := range proto.Params {
		proto.Params[i].Name = "" // names can repeat
	}
	switch {
	case narrow:
		params, _ := probe.NarrowCall(proto)
		return params
	case scope.Language == utypes.Rust:
		return arch.Locations(arch.RustCall(proto), proto)
	}
	return arch.Locations(arch.Call(proto), proto)
}

// soleRegister names the register that holds all of a value, or is "".
func soleRegister(at location.Location) string {
	if len(at.Pieces) != 1 || at.Pieces[0].InMemory || len(at.Pieces[0].Operations) != 1 {
		return ""
	}
	return at.Pieces[0].Operations[0].Register
}

func numbered(scope *utypes.Scope, usual []location.Location) []string {
	names := make([]string, len(probe.Host().Arguments))
	for i, param := range scope.Params {
		if n := slices.Index(probe.Host().Arguments, soleRegister(usual[i])); n >= 0 {
			names[n] = param.Name
		}
	}
	return names
}

func locateAtEntry(scope *utypes.Scope, function elffile.Symbol, usual []location.Location) {
	// unsettled is set for a value that exists, but not yet where the DWARF says.
	unsettled := func(at location.Location) bool {
		register := soleRegister(at)
		return at.InFrame && at.Lacking != "" || !at.Listed && isBehindAnother(at, scope.Params) || !at.Listed && register != "" && !slices.Contains(probe.Host().Arguments, register)
	}
	agrees, contradicts := true, false
	for i, param := range scope.Params {
		register, expected := soleRegister(param.Location), soleRegister(usual[i])
		agrees = agrees && (register == expected && register != "" || param.Location.Lacking == location.InFloat || unsettled(param.Location) && expected != "")
		contradicts = contradicts || register != "" && expected != "" && register != expected && !unsettled(param.Location)
	}
	// gcc renames what it changes, but for the registers that it gives a static function on 32-bit x86. LLVM changes only
	// a function that no other file can call, and only when it optimises. Rust's convention is its own to change.
	byGCC := strings.HasPrefix(scope.Producer, "GNU ")
	sure := !scope.Changed && !scope.Unusual && !contradicts && !isChanged(function.Name) &&
		(byGCC || agrees || !scope.Optimised && isUnoptimised(scope) || function.Source == 0 && scope.Language != utypes.Rust)
	for i := range scope.Params {
		// LLVM's callers pass junk for what a function does not use, and gcc's do not.
		at := &scope.Params[i].Location
		size, _ := btf.Sizeof(scope.Params[i].Type)
		passed := byGCC && !at.Covers(0, size) || at.Listed && at.Lacking != ""
		switch {
		case at.Proven:
		case sure && at.Lacking != location.InFloat && (unsettled(*at) || passed):
			*at = usual[i]
		case unsettled(*at):
			*at = location.Nowhere("the function has not stored it yet, and the compiler may have changed how it is passed")
		}
	}
}

// isBehindAnother reports whether a value is said to be where a register points that still holds another parameter.
// gcc says so on arm64 of a struct whose address comes on the stack, and is loaded later.
func isBehindAnother(at location.Location, params []location.Variable) bool {
	if len(at.Pieces) != 1 || !at.Pieces[0].InMemory {
		return false
	}
	base, _, direct := at.Pieces[0].Operations.Split()
	return direct && slices.ContainsFunc(params, func(other location.Variable) bool {
		return slices.ContainsFunc(other.Location.Pieces, func(p location.Piece) bool {
			return !p.InMemory && len(p.Operations) == 1 && p.Operations[0].Register == base
		})
	})
}

// isUnoptimised reports whether each parameter has one place in the frame.
func isUnoptimised(scope *utypes.Scope) bool {
	return !slices.ContainsFunc(scope.Params, func(param location.Variable) bool {
		size, _ := btf.Sizeof(param.Type)
		return size > 0 && (!param.Location.InFrame || param.Location.Listed) && param.Location.Address(size) == nil
	})
}

// locateGo goes by Go's convention, which no optimisation changes, since its DWARF at entry often lacks pieces.
func (g *program) locateGo(scope *utypes.Scope, symbol string) {
	params := scope.Params
	// An instance of a generic function or method takes a dictionary, which a closure in one does not.
	_, rest, _ := strings.Cut(symbol[strings.LastIndex(symbol, "]")+1:], ".")
	isClosure := strings.ContainsAny(rest, ".-") || strings.HasSuffix(symbol, "]."+rest) && goClosure().MatchString(rest)
	dictionary := -1
	if strings.Contains(symbol, "[go.shape.") && !isClosure && !slices.ContainsFunc(params, func(p location.Variable) bool { return p.Name == ".dict" }) {
		if dictionary = 0; rest != "" && g.file.GoVersion() >= 20 {
			dictionary = min(1, len(params))
		}
		params = slices.Insert(params, dictionary, location.Variable{Type: &btf.Pointer{Target: &btf.Void{}}})
	}
	probe.Host().LocateGo(params, scope.Results, g.file.GoHasRegisters())
	if dictionary >= 0 {
		params = slices.Delete(params, dictionary, dictionary+1)
	}
	scope.Params = slices.DeleteFunc(params, func(p location.Variable) bool { return p.Name == ".dict" })
}

var goClosure = lazy.Regexp(`^(func|gowrap|deferwrap)\d+$`)

func addResults(signature *probe.Signature, scope *utypes.Scope, site *probe.Site) {
	arch, proto := probe.Host(), &btf.FuncProto{Return: scope.Prototype().Return}
	wide, isWide := arch.WideResult(proto.Return)
	located := func(at location.Location) { scope.Results = []location.Variable{{Type: scope.Return, Location: at}} }
	altered := scope.Changed || hasSuffix(site.Symbol, "isra", "part", "argelim")
	switch _, isVoid := btf.UnderlyingType(scope.Return).(*btf.Void); {
	case scope.Language == utypes.Go && site.Narrow, altered && (site.Narrow || isVoid):
		return
	case altered:
		located(location.Nowhere("the compiler may have dropped the result"))
	case scope.Language == utypes.Go && len(scope.Results) > 0:
	case isVoid:
		signature.Return = &btf.Void{}
		return
	case site.Narrow:
		_, wide = probe.NarrowCall(proto)
		located(wide)
	case scope.Language == utypes.Rust && probe.IsAggregate(scope.Return):
		located(arch.RustResult(scope.Return))
	case scope.ReturnsInMemory:
		located(arch.ResultInMemory(scope.Return))
	case scope.UnusualResult:
		located(location.Nowhere("the debug information does not say how it is returned"))
	case isWide:
		located(wide)
	default:
		if signature.Return = arch.Call(proto).Return; signature.Return != nil || !probe.IsAggregate(scope.Return) {
			return
		}
		located(arch.ResultInMemory(scope.Return))
	}
	for i := range scope.Results {
		scope.Results[i].Name = strconv.Itoa(i)
	}
	signature.Results = probe.Layout{Arch: arch}.Values(scope.Results)
}
