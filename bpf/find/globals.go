package find

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/utypes"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// Global is a variable of a program or a library, outside its functions.
type Global struct {
	Name string
	Type btf.Type
	elffile.Access
	// Build names its file for BuildIdentity, and Code is a part of that by which a process can be seen to have it.
	Build string
	Code  elffile.CodeSegment
}

// IsThreadLocal reports whether each thread has its own.
func (v Global) IsThreadLocal() bool { return v.Model >= elffile.LocalExec }

// ErrNoProgram says that nothing tells which program a variable is of.
var ErrNoProgram = errors.New("nothing says which program is meant")

// Global finds a variable in a file that is named as in a probe. Without one it looks in the file of a
// site, which may be nil, then in the traced program, and then in what that one's libraries export.
func (ps *Programs) Global(site *probe.Site, file, name string) (Global, error) {
	files, err := ps.filesFor(site, file)
	if err != nil {
		return Global{}, err
	}
	var first error
	for i, g := range files {
		if i > 0 && !g.file.IsProgram() && g.file.Exports(name)[name].Name == "" {
			continue
		}
		found, err := g.global(site, name)
		if found.Model > elffile.InitialExec && !ps.underGlibc(g) {
			return Global{}, fmt.Errorf("cannot read %s of %s: a library's thread-local variables can be found only under glibc", name, g.shown())
		}
		if _, isMissing := errors.AsType[*MissingError](err); !isMissing {
			return found, err
		}
		// That a library exports it but has no types says more than that the program lacks it.
		if i == 0 || !g.file.IsProgram() {
			first = err
		}
	}
	return Global{}, first
}

// HasGlobal reports whether a bare name is all of a variable's, or all but Go's "main.", in the first file that Global looks in.
func (ps *Programs) HasGlobal(site *probe.Site, name string) bool {
	files, err := ps.filesFor(site, "")
	if err != nil {
		return false
	}
	found, _ := files[0].globalsNamed(name) // a file without types has none
	return slices.ContainsFunc(found, func(v utypes.Global) bool { return isWholeName(v, name) })
}

func isWholeName(v utypes.Global, name string) bool { return v.Name == name || v.Name == "main."+name }

// ErrnoType names the type of Errno's variable.
const ErrnoType = "errno_t"

// Errno finds the C library's errno, which needs no debug information.
func (ps *Programs) Errno(site *probe.Site) (Global, error) {
	files, err := ps.filesFor(site, "")
	if errors.Is(err, ErrNoProgram) {
		files, err = ps.filesFor(nil, "libc")
	}
	if err != nil {
		return Global{}, err
	}
	for i, g := range files {
		if i > 0 && !g.file.IsProgram() && g.file.Exports("errno")["errno"].Name == "" {
			continue
		}
		if offsets := g.file.ThreadLocals("errno"); len(offsets) == 1 {
			t := &btf.Typedef{Name: ErrnoType, Type: &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}}
			return g.placed(utypes.Global{Name: "errno", Storage: utypes.PerThread, Address: offsets[0]}, t)
		}
	}
	return Global{}, fmt.Errorf("%s has no errno that ktrace can find: that takes glibc, and in a static program its symbols", files[0].shown())
}

// filesFor lists the files in which a variable may be, the likeliest first.
func (ps *Programs) filesFor(site *probe.Site, file string) (files []*program, err error) {
	if _, err := ps.within(); err != nil {
		return nil, err
	}
	var paths []string
	if site != nil && !site.Bare {
		paths = append(paths, site.Target)
	}
	if path, known := ps.tracedProgram(); known {
		paths = append(paths, path)
	}
	if file != "" {
		found := ps.locate(file)
		if len(found) != 1 {
			return nil, fmt.Errorf("%q must name one program or library, and it names %d", file, len(found))
		}
		paths = []string{found[0].path}
	}
	for _, path := range paths {
		g, err := ps.open(path)
		if err != nil && files == nil {
			return nil, fmt.Errorf("cannot read %s: %w", path, err)
		} else if err == nil {
			files = append(files, g)
		}
	}
	if files == nil {
		return nil, ErrNoProgram
	}
	if file == "" {
		files = append(files, files[len(files)-1].libraries()...)
	}
	return files, nil
}

// tracedProgram returns the path of the program that the one process runs, or that the command is.
func (ps *Programs) tracedProgram() (path string, known bool) {
	if ps.options.PID != 0 {
		running, _ := os.Stat(fmt.Sprintf("/proc/%d/exe", proc.LiveThread(ps.options.PID))) // a kernel thread has none
		for _, file := range mappedFiles(ps.options.PID) {
			if mapped, err := os.Stat(file.path); err == nil && running != nil && mapped.Size() == running.Size() && inode(mapped) == inode(running) {
				return file.path, true
			}
		}
		return "", false
	}
	path, err := exec.LookPath(ps.options.Command)
	return path, err == nil
}

// inode is as in BuildIdentity.
func inode(info os.FileInfo) uint32 { return uint32(info.Sys().(*syscall.Stat_t).Ino) }

// shown is the file's name for a message.
func (g *program) shown() string {
	_, name := proc.SplitRoot(g.path)
	return name
}

func (g *program) globalsNamed(name string) ([]utypes.Global, error) {
	return g.globals.get(name, func(string) (found []utypes.Global, damage error) {
		if err := g.withTypes(func(types *utypes.Program) { found, damage = types.Globals(name) }); err != nil {
			return nil, err
		}
		for i, v := range found {
			// Compilers for arm64 give no location for a thread-local variable.
			if v.Storage == utypes.Unplaced {
				if offsets := g.file.ThreadLocals(v.Symbol); len(offsets) == 1 && len(found) == 1 {
					found[i].Storage, found[i].Address = utypes.PerThread, offsets[0]
				}
			}
		}
		return found, damage
	})
}

func (g *program) global(site *probe.Site, name string) (Global, error) {
	found, err := g.globalsNamed(name)
	switch {
	case errors.Is(err, elffile.ErrNoDWARF):
		return Global{}, &MissingError{fmt.Sprintf("%s has no debug information, so the type of %s is not known", g.shown(), name), func() string {
			return "build it with -g, or install its debug package"
		}}
	case err != nil:
		return Global{}, fmt.Errorf("%s: %w", g.shown(), err)
	case len(found) == 0:
		return Global{}, &MissingError{Reason: fmt.Sprintf("%s has no global variable %q", g.shown(), name)}
	}
	var t btf.Type
	var damage error
	err = g.withTypes(func(types *utypes.Program) {
		found = preferring(found, func(v utypes.Global) bool { return isWholeName(v, name) })
		if site != nil && site.Target == g.path {
			found = preferring(found, func(v utypes.Global) bool { return types.IsBeside(v, site.Address) })
		}
		found = distinctGlobals(found)
		t, damage = types.TypeOfGlobal(found[0])
	})
	if err = errors.Join(err, damage); err != nil {
		return Global{}, fmt.Errorf("%s: %w", g.shown(), err)
	}
	if len(found) > 1 {
		var names []string
		for _, v := range found[:min(len(found), 4)] {
			names = append(names, fmt.Sprintf("%s in %s", v.Name, v.File))
		}
		return Global{}, fmt.Errorf("%s has %d variables that %q may mean: %s", g.shown(), len(found), name, strings.Join(names, ", "))
	}
	return g.placed(g.bySymbol(found[0], t), t)
}

// bySymbol places a variable that is only an alias of another, and so has a symbol but no location.
func (g *program) bySymbol(v utypes.Global, t btf.Type) utypes.Global {
	size, _ := btf.Sizeof(t) // no symbol fits a type without one
	if symbol := g.file.Exports(v.Symbol)[v.Symbol]; v.Storage == utypes.Unplaced && v.IsExternal() && symbol.Type == elf.STT_OBJECT && symbol.Size == uint64(size) {
		v.Storage, v.Address = utypes.Static, symbol.Start
	}
	return v
}

// preferring keeps those that fit, if any does.
func preferring(all []utypes.Global, fits func(utypes.Global) bool) []utypes.Global {
	if some := slices.DeleteFunc(slices.Clone(all), func(v utypes.Global) bool { return !fits(v) }); len(some) > 0 {
		return some
	}
	return all
}

// distinctGlobals keeps one of those that several source files describe. Under LTO one description has no place.
func distinctGlobals(all []utypes.Global) (kept []utypes.Global) {
	for _, v := range all {
		isPlaced := func(other utypes.Global) bool { return other.Storage != utypes.Unplaced && other.Describes(v) }
		isSame := func(other utypes.Global) bool {
			return other.Storage == v.Storage && other.Address == v.Address && other.Name == v.Name
		}
		if !slices.ContainsFunc(kept, isSame) && (v.Storage != utypes.Unplaced || !slices.ContainsFunc(all, isPlaced)) {
			kept = append(kept, v)
		}
	}
	return kept
}

func (g *program) placed(v utypes.Global, t btf.Type) (Global, error) {
	found := Global{Name: v.Name, Type: t}
	var err error
	switch v.Storage {
	case utypes.Static:
		found.Access, err = g.file.VariableAccess(v.Address)
	case utypes.PerThread:
		found.Access, err = g.file.ThreadAccess(v.Address)
	default:
		err = errors.New("it is optimised out, or has no one place in memory")
	}
	code := g.file.CodeSegments()
	switch {
	case err != nil:
	case len(code) == 0:
		err = errors.New("the file has no code")
	default:
		found.Code = code[0]
		found.Code.Offset += g.start
		found.Build, err = g.fingerprint()
		found.Build += " " + g.path
	}
	if err != nil {
		return Global{}, fmt.Errorf("cannot read %s of %s: %w", v.Name, g.shown(), err)
	}
	return found, nil
}

// underGlibc reports whether a library is known to be loaded by glibc, as it or the traced program needs that.
func (ps *Programs) underGlibc(library *program) bool {
	needed := library.file.Libraries()
	if files, err := ps.filesFor(nil, ""); err == nil {
		needed = append(needed, files[0].file.Libraries()...)
	}
	return slices.ContainsFunc(needed, func(name string) bool { return name == "libc.so.6" || strings.HasPrefix(name, "ld-linux") })
}

// BuildIdentity returns what a probe knows the file of a Global's Build by: the low halves of its size and
// of its inode number. Its device will not do, since overlayfs and btrfs show another than the kernel has.
func (ps *Programs) BuildIdentity(build string) (uint64, error) {
	compiled, path, _ := strings.Cut(build, " ")
	g, err := ps.open(path)
	if err != nil {
		return 0, fmt.Errorf("the script reads variables of %s: %w", path, err)
	}
	if current, err := g.fingerprint(); err != nil || current != compiled {
		return 0, fmt.Errorf("the script was compiled for the variables of another build of %s", path)
	}
	info, err := g.opened.Stat()
	if err != nil {
		return 0, err
	}
	return uint64(info.Size())<<32 | uint64(inode(info)), nil
}

// GlobalFact is the question for probe.Site.Fact that has one answer at all the sites where Global finds the same variable.
func GlobalFact(name string) string { return "global " + name }

// globalFact answers it. Only a source file's own variable tells two sites of one file apart.
func (g *program) globalFact(site *probe.Site, name string) string {
	if name == "" {
		return g.path
	}
	found, _ := g.global(site, name) // without one the rest is alike
	return fmt.Sprint(g.path, found.Access)
}

// HasProcess reports whether the script is about one running process.
func (ps *Programs) HasProcess() bool { return ps.options.PID != 0 }

// Traces32Bit reports whether the one process, or the command, runs a 32-bit program.
func (ps *Programs) Traces32Bit() bool {
	path, known := ps.tracedProgram()
	if !known {
		return false
	}
	file, err := elffile.OpenPath(path)
	if err != nil { // such as a script
		return false
	}
	defer file.Close()
	return file.Machine() == elf.EM_386 || file.Machine() == elf.EM_ARM
}

// HasCommand reports whether it is about a command that is yet to start.
func (ps *Programs) HasCommand() bool { return ps.options.Command != "" }
