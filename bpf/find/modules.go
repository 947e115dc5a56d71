package find

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/binary/kernelfile"
)

func isLoaded(module string) bool {
	_, err := os.Stat(filepath.Join("/sys/module", module))
	return err == nil
}

// awaitsModule reports whether a pattern names a module that is not loaded, and is of a kind that can wait for it.
func awaitsModule(p probe.Pattern) bool {
	return !isTrampoline(p.Kind) && p.Target != "" && p.Target != ktypes.Core && !probe.IsGlob(p.Target) && !isLoaded(p.Target)
}

func (k *KernelFunctions) awaitedFunctions(p probe.Pattern) (found match, err error) {
	functions, err := k.installed.get(p.Target, k.readInstalled)
	if errors.Is(err, fs.ErrNotExist) {
		return found, &MissingError{Reason: fmt.Sprintf("no module %q is loaded or installed", p.Target)}
	} else if err != nil {
		return found, fmt.Errorf("the module %s is not loaded, and its file cannot be read: %w", p.Target, err)
	}
	for i, name := range functions {
		switch {
		case !probe.Match(p.Name, name) || i > 0 && functions[i-1] == name:
		case i+1 < len(functions) && functions[i+1] == name: // the kernel would not know which is meant
			found.leftOut = append(found.leftOut, name)
		default:
			site := k.functionSite(p, function{p.Target, name})
			site.Awaited, found.sites = true, append(found.sites, site)
		}
	}
	if len(found.sites) == 0 {
		return found, missing(p, "module "+p.Target, "function that a probe can wait for, named", slices.Values(functions))
	}
	return found, nil
}

// unloadedModuleHas reports whether a module that is installed and not loaded has a function that matches.
func (k *KernelFunctions) unloadedModuleHas(module, glob string) bool {
	if isLoaded(module) {
		return false
	}
	functions, _ := k.installed.get(module, k.readInstalled) // then it has none
	return slices.ContainsFunc(functions, func(name string) bool { return probe.Match(glob, name) })
}

// readInstalled returns, in order, the functions of a module's file that can be probed, and adds its types to the kernel's.
func (k *KernelFunctions) readInstalled(module string) ([]string, error) {
	content, err := readModuleFile(module)
	if err != nil {
		return nil, err
	}
	file, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	// The BTF of a module that was built outside the kernel's tree does not fit until it is loaded.
	if types := file.Section(".BTF"); types != nil && file.Section(".BTF.base") == nil {
		if data, err := types.Data(); err == nil {
			_ = k.kernel.AddModule(module, data) // without types a probe still has raw values
		}
	}
	return traceableIn(file)
}

// traceableIn lists the functions that have a call site for ftrace. The kernel refuses a kprobe on any other, and says nothing if it does so as the module loads.
func traceableIn(file *elf.File) (names []string, err error) {
	const relocationSize, reach = 24, 16
	symbols, err := file.Symbols()
	if err != nil {
		return nil, err
	}
	type place struct {
		section elf.SectionIndex
		offset  uint64
	}
	sites := map[place]bool{}
	for _, section := range file.Sections {
		if section.Name != ".rela__mcount_loc" && section.Name != ".rela__patchable_function_entries" { //nolint:misspell // ELF calls them that
			continue
		}
		relocations, err := section.Data()
		if err != nil {
			return nil, err
		}
		for r := range slices.Chunk(relocations[:len(relocations)/relocationSize*relocationSize], relocationSize) {
			if n := int(binary.LittleEndian.Uint32(r[12:])); n > 0 && n <= len(symbols) {
				sites[place{symbols[n-1].Section, symbols[n-1].Value + binary.LittleEndian.Uint64(r[16:])}] = true
			}
		}
	}
	for _, s := range symbols {
		// arm64's sites are counted from the padding before a function.
		hasSite := len(sites) == 0 || sites[place{s.Section, s.Value - 8}] && file.Machine == elf.EM_AARCH64
		for offset := range min(s.Size, reach) {
			hasSite = hasSite || sites[place{s.Section, s.Value + offset}]
		}
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC && hasSite && !strings.HasPrefix(s.Name, "__pfx_") && !isFragment(s.Name) {
			names = append(names, s.Name)
		}
	}
	slices.Sort(names)
	return names, nil
}

func readModuleFile(module string) ([]byte, error) {
	path, err := kernelfile.ModulePath(module)
	if err != nil {
		return nil, err
	}
	_, packing, _ := strings.Cut(filepath.Base(path), ".ko")
	return unpack(path, packing)
}

func unpack(path, suffix string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var unpacker io.Reader
	switch suffix {
	case ".xz":
		unpacker, err = xz.NewReader(bytes.NewReader(content), 0)
	case ".gz":
		unpacker, err = gzip.NewReader(bytes.NewReader(content))
	case ".zst":
		return zstd.DecodeTo(nil, content)
	default:
		return content, nil
	}
	if err != nil {
		return nil, err
	}
	return io.ReadAll(unpacker)
}
