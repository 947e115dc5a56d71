package symbol

import (
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/kernelfile"
	"github.com/ktrace/ktrace/internal/system/kallsyms"
)

// A loading is one stay of a module in the kernel. The next may be of another build.
type loading struct {
	module string
	kallsyms.Extent
}

// A moduleFile is a module's debug file.
type moduleFile struct {
	*kernelfile.File
	// starts has 0 for a name that several functions have.
	starts map[string]uint64
}

// modulePlaces returns the lines at an address in a module that is still loaded, since only then can its debug file be matched.
func (k *Kernel) modulePlaces(module string, address uint64, d description) []elffile.Place {
	last := k.readings[len(k.readings)-1]
	extent, isLoaded := last.Modules[module]
	if s, found := last.Find(address); !isLoaded || !found || s.Name != d.symbol || address-s.Address != d.offset {
		return nil
	}
	file, known := k.modules[loading{module, extent}]
	if !known {
		file = k.openModule(module)
		k.modules[loading{module, extent}] = file
	}
	if file == nil || file.starts[d.symbol] == 0 {
		return nil
	}
	start := file.starts[d.symbol]
	places, err := file.Places(start + max(d.offset, file.Padding(start)))
	if err != nil {
		k.warner.warnf("cannot use the debug info of %q: %v", file.Path, err)
	}
	return places
}

// openModule returns nil if no debug file is installed.
func (k *Kernel) openModule(module string) *moduleFile {
	search := kernelfile.Search{DebugDirs: k.options.DebugDirs}
	if k.vmlinux != nil {
		search.Vmlinux = k.vmlinux.path
	}
	file, err := search.Module(module)
	if err != nil {
		return nil
	}
	m := &moduleFile{file, map[string]uint64{}}
	symbols, _ := file.Symbols() // without them it has no lines
	for _, s := range symbols {
		if _, repeated := m.starts[s.Name]; repeated {
			s.Start = 0
		}
		m.starts[s.Name] = s.Start
	}
	return m
}
