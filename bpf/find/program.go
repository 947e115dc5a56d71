package find

import (
	"archive/zip"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/utypes"
	"github.com/ktrace/ktrace/internal/binary/debuginfod"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/flow"
	"github.com/ktrace/ktrace/internal/binary/location"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// A program is a file that user probes are set in. It stays open until it is collected.
type program struct {
	path string
	file *elffile.File
	// holder is the file that holds the code, which for a library in a ZIP archive is the archive, from start on.
	holder string
	start  uint64
	opened *proc.File
	cpu    location.CPU
	// pid is the one process that the script is about, or 0.
	pid int

	symbols func() ([]elffile.Symbol, error)
	exports func() map[string][]elffile.Symbol
	code    func() *flow.Program
	frames  func() frameTable
	inlined func() (map[string]inlinedIn, error)
	digests memo[btf.Type, string]
	globals memo[string, []utypes.Global]

	fingerprint func() (string, error)
	// libraries lists the files in which its imports may be.
	libraries func() []*program
	// types is read and set only inside file.WithDWARF.
	types *utypes.Program
}

// Programs finds the files that patterns name, as the traced processes see them, and reads each once.
type Programs struct {
	options Options
	servers *debuginfod.Client // nil if there are none
	within  func() ([]int, error)
	files   memo[string, *program]
}

func newPrograms(options Options) *Programs {
	ps := &Programs{options: options, servers: debuginfod.FromEnvironment(options.Status)}
	ps.within = sync.OnceValues(ps.processes)
	return ps
}

// open opens a file, or the member of an archive that follows "!/".
func (ps *Programs) open(path string) (*program, error) { return ps.files.get(path, ps.readProgram) }

func (ps *Programs) readProgram(path string) (*program, error) {
	holder, member, inArchive := strings.Cut(path, "!/")
	opened, err := proc.Open(holder)
	if err != nil {
		return nil, err
	}
	g := &program{path: path, holder: holder, opened: opened, pid: ps.options.PID}
	content := io.NewSectionReader(opened.Reader(), 0, opened.Size)
	if inArchive {
		if content, g.start, err = storedMember(content, member); err != nil {
			return nil, err
		}
	}
	root, name := proc.SplitRoot(holder)
	options := elffile.Options{Path: name, Root: proc.OpenRoot(cmp.Or(root, rootOf(ps.options.PID))), DebugDirs: ps.options.DebugDirs}
	if ps.servers != nil {
		options.Fetch = func(buildID string) *proc.File { return ps.servers.Fetch(buildID, name).Open() }
	}
	if g.file, err = elffile.Open(content, content.Size(), options); err != nil {
		return nil, err
	}
	cpus := map[elf.Machine]location.CPU{elf.EM_X86_64: location.AMD64, elf.EM_386: location.I386}
	if probe.Host() == probe.ARM64 {
		cpus = map[elf.Machine]location.CPU{elf.EM_AARCH64: location.ARM64}
	}
	if g.cpu = cpus[g.file.Machine()]; g.cpu.WordSize != g.file.WordSize() {
		return nil, fmt.Errorf("it is for another CPU (%s, %d bits)", g.file.Machine(), 8*g.file.WordSize())
	}
	g.symbols, g.exports = sync.OnceValues(g.file.Symbols), sync.OnceValue(g.findExports)
	g.fingerprint = sync.OnceValues(g.file.Fingerprint)
	g.libraries = sync.OnceValue(func() []*program { return ps.librariesOf(g) })
	g.code = sync.OnceValue(func() *flow.Program {
		symbols, _ := g.symbols() // the unwind table may still be whole
		return flow.New(g.file, symbols)
	})
	g.frames, g.inlined = sync.OnceValue(g.readFrames), sync.OnceValues(g.indexInlined)
	return g, nil
}

func storedMember(content *io.SectionReader, name string) (*io.SectionReader, uint64, error) {
	archive, err := zip.NewReader(content, content.Size())
	if err != nil {
		return nil, 0, err
	}
	i := slices.IndexFunc(archive.File, func(member *zip.File) bool { return member.Name == name })
	if i < 0 {
		return nil, 0, fmt.Errorf("the archive has no %s: %w", name, os.ErrNotExist)
	}
	if archive.File[i].Method != zip.Store {
		return nil, 0, errors.New("it is compressed, so no process runs it from the archive")
	}
	start, err := archive.File[i].DataOffset()
	return io.NewSectionReader(content, start, int64(archive.File[i].UncompressedSize64)), uint64(start), err
}

// offset returns where in the holder the bytes are that are loaded at an address, in a segment with the given flags.
func (g *program) offset(address uint64, flags elf.ProgFlag) (uint64, bool) {
	offset, found := g.file.Offset(address, flags)
	return g.start + offset, found
}

func (g *program) functionAt(address uint64) (elffile.Symbol, bool) {
	return g.code().FunctionAt(address)
}

// withTypes calls read under the file's limits on time and memory.
func (g *program) withTypes(read func(*utypes.Program)) error {
	return g.file.WithDWARF(func(d elffile.DWARF) error {
		if g.types == nil {
			source := utypes.Source{Data: d.Data, Shared: d.Shared, SharedStrings: d.SharedStrings, Sections: d.Sections, Split: d.Split}
			if g.file.IsGo() {
				source.Go = sync.OnceValue(g.goRuntime)
			}
			g.types = utypes.New(source)
		}
		read(g.types)
		return nil
	})
}

func (g *program) goRuntime() utypes.GoRuntime {
	runtime := utypes.GoRuntime{Read: g.file.Read, Implementers: map[string][]string{}}
	symbols, _ := g.symbols() // without them an interface shows only its words
	for _, symbol := range symbols {
		pair, isTable := strings.CutPrefix(strings.Replace(symbol.Name, "go.itab.", "go:itab.", 1), "go:itab.")
		if comma := strings.LastIndexByte(pair, ','); isTable && comma > 0 {
			runtime.Implementers[pair[comma+1:]] = append(runtime.Implementers[pair[comma+1:]], pair[:comma])
		} else if symbol.Name == "runtime.types" {
			runtime.Types = symbol.Start
		}
	}
	return runtime
}
