package find

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/kernelfile"
	"github.com/ktrace/ktrace/internal/binary/location"
	"github.com/ktrace/ktrace/internal/binary/unitindex"
	"github.com/ktrace/ktrace/internal/cache"
	"github.com/ktrace/ktrace/internal/system/kallsyms"
)

// A kernelImage is the debug file of the kernel or of a module. Indexes say which of its units a probe is about, and only those are read.
type kernelImage struct {
	module string
	kernel *ktypes.Kernel
	file   *kernelfile.File
	parts  *elffile.Parts

	functions, files, variables func() (unitindex.Index, error)
	units                       memo[uint64, *kernelUnit]
	// text is where the core's code was linked to start, and sections says where each of a module's has been loaded.
	text     func() (uint64, error)
	sections memo[string, uint64]
}

// An imageKey names a debug file, and says whether it may be fetched.
type imageKey struct {
	module string
	fetch  bool
}

// textStart is the symbol that the places in the kernel's image count from, wherever KASLR has put it.
const textStart = "_stext"

var unitsCache = cache.Folder{Name: "units", Limit: 64 << 20}

// image returns a *kernelfile.NotFoundError if there is no debug file.
func (k *KernelFunctions) image(module string, fetch bool) (*kernelImage, error) {
	image, err := k.images.get(imageKey{module, false}, k.openImage)
	if isNotInstalled(err) && fetch && k.search.Fetch != nil {
		return k.images.get(imageKey{module, true}, k.openImage)
	}
	return image, err
}

func isNotInstalled(err error) bool {
	_, is := errors.AsType[*kernelfile.NotFoundError](err)
	return is
}

func (k *KernelFunctions) openImage(key imageKey) (image *kernelImage, err error) {
	search := k.search
	if !key.fetch {
		search.Fetch = nil
	}
	image = &kernelImage{module: key.module, kernel: k.kernel}
	if key.module == ktypes.Core {
		image.file, err = search.Image()
	} else {
		image.file, err = search.Module(key.module)
	}
	if err != nil {
		return nil, err
	}
	if image.parts, err = image.file.Parts(); err != nil {
		return nil, image.unusable(err)
	}
	image.functions, image.files = image.index("functions", unitindex.Functions), image.index("files", unitindex.Files)
	image.variables = image.index("variables", unitindex.Variables)
	image.text = sync.OnceValues(func() (uint64, error) {
		if found := image.parts.Named(textStart); len(found) > 0 {
			return found[0].Start, nil
		}
		return 0, image.unusable(errors.New("it has no symbols"))
	})
	return image, nil
}

func (m *kernelImage) unusable(why error) error {
	return fmt.Errorf("cannot use the debug information of %s: %w", m.file.Path, why)
}

// index gives nil where the units cannot be read one by one.
func (m *kernelImage) index(name string, build func(unitindex.Source) (unitindex.Index, error)) func() (unitindex.Index, error) {
	return sync.OnceValues(func() (unitindex.Index, error) {
		index, err := unitsCache.Get([]string{name, m.file.Identity}, func() ([]byte, error) {
			index, err := build(m.parts.Source())
			return append(index, '\n'), err
		})
		switch {
		case errors.Is(err, unitindex.ErrEntangled):
			return nil, nil
		case err != nil:
			return nil, m.unusable(err)
		}
		return index, nil
	})
}

// unitsOf returns those that an index has for a name.
func (m *kernelImage) unitsOf(read func() (unitindex.Index, error), name string) (units []*kernelUnit, err error) {
	index, err := read()
	if err != nil {
		return nil, err
	}
	offsets := index.Units(name)
	if index == nil {
		offsets = []uint64{allUnits}
	}
	for _, offset := range offsets {
		unit, err := m.units.get(offset, m.openUnit)
		if err != nil {
			return nil, m.unusable(err)
		}
		units = append(units, unit)
	}
	return units, nil
}

// running returns where an address of the file is in the running kernel.
func (m *kernelImage) running(address uint64) (uint64, error) {
	section, start := m.file.SectionAt(address)
	switch {
	case strings.HasPrefix(section, ".init") || strings.HasPrefix(section, ".exit") && m.module == ktypes.Core:
		return 0, errors.New("the kernel has freed it after its initialisation")
	case strings.Contains(section, "percpu") || section == "" && m.module != ktypes.Core:
		return 0, errors.New("it has no one address")
	case m.module != ktypes.Core:
		loaded, err := m.sections.get(section, m.loadedSection)
		return loaded + address - start, err
	}
	linked, err := m.text()
	if err != nil {
		return 0, err
	}
	loaded, err := loadedText()
	return loaded + address - linked, err
}

// loaded is location.Frame.Loaded.
func (m *kernelImage) loaded(address uint64) (location.Operations, error) {
	running, err := m.running(address)
	return location.Number(running), err
}

func (m *kernelImage) loadedSection(name string) (uint64, error) {
	text, err := os.ReadFile(filepath.Join("/sys/module", m.module, "sections", name))
	if errors.Is(err, os.ErrNotExist) {
		return 0, fmt.Errorf("the kernel has not loaded the section %s of %s", name, m.module)
	}
	if address, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 0, 64); address != 0 {
		return address, nil
	}
	return 0, errHiddenAddresses
}

// loadedText reads only the start of the kernel's symbols, since all of them take a tenth of a second.
var loadedText = sync.OnceValues(func() (uint64, error) {
	file, err := os.Open("/proc/kallsyms")
	if err != nil {
		return 0, err
	}
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		for _, symbol := range kallsyms.List(lines.Text() + "\n").All {
			if symbol.Name == textStart && symbol.Address != 0 {
				return symbol.Address, nil
			} else if symbol.Name == textStart {
				return 0, errHiddenAddresses
			}
		}
	}
	return 0, errors.New("the kernel's symbols lack " + textStart)
})
