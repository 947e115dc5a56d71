package symbol

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/kallsyms"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

// The objects of frames that are in no module.
const (
	objectKernel = "vmlinux"
	objectBPF    = "bpf"
	objectProbes = "kernel probes"
)

// Kernel names the kernel's addresses. It is safe for concurrent use.
type Kernel struct {
	options Options
	warner  warner
	// root is where /proc and /sys are.
	root string

	// mu guards what sideband records change. It is never held while a file is read.
	mu       sync.Mutex
	jitted   jitted
	programs []*event.Program

	scanning    sync.Mutex
	lastProgram atomic.Uint32

	// reading guards the rest.
	reading   sync.Mutex
	image     *kallsyms.Index
	readings  []reading // oldest first
	vmlinux   *vmlinux
	modules   map[loading]*moduleFile
	described map[uint64]*description
}

// reading is the symbols outside the image, as kallsyms gave them at one time.
type reading struct {
	*kallsyms.Index
	// It was read at time, and last found to be current at checked.
	time, checked uint64
	lastProgram   uint32
}

// NewKernel reads nothing yet.
func NewKernel(options Options) *Kernel {
	return &Kernel{options: options, warner: warner{warn: options.Warn}, root: "/", modules: map[loading]*moduleFile{}, described: map[uint64]*description{}}
}

// UseVmlinux names the kernel's image with debug info, if it is in none of the usual places. Call it first.
func (k *Kernel) UseVmlinux(path string) (err error) {
	k.vmlinux, err = openVmlinux(path, k.buildID())
	return err
}

var errHidden = errors.New("the kernel hides its addresses, so they have no names: set kernel.kptr_restrict to 0 or 1 with sysctl, and run with CAP_SYSLOG")

// Sources says where the names come from, or why there are none.
func (k *Kernel) Sources() (string, error) {
	k.reading.Lock()
	defer k.reading.Unlock()
	k.refresh(false)
	switch count := k.image.Len(); {
	case count == 0:
		return "", errHidden
	case k.vmlinux == nil:
		return fmt.Sprintf("%d from /proc/kallsyms; no vmlinux with debug info, so no lines", count), nil
	default:
		return fmt.Sprintf("%d from /proc/kallsyms, with lines from %s", count, k.vmlinux.path), nil
	}
}

// Register records that the kernel has made code, as PERF_RECORD_KSYMBOL tells.
func (k *Kernel) Register(address uint64, size uint32, name string, isBPF bool, time uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.jitted.register(extent{address, uint64(max(size, 1))}, name, objectOf(isBPF), time)
}

// Unregister records that such code is gone.
func (k *Kernel) Unregister(address uint64, size uint32, name string, isBPF bool, time uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.jitted.unregister(extent{address, uint64(max(size, 1))}, name, objectOf(isBPF), time)
}

func objectOf(isBPF bool) string {
	if isBPF {
		return objectBPF
	}
	return objectProbes
}

// Refresh reads kallsyms, unless that was done and the same modules are loaded.
// Modules send no notice, so call it now and then to know those that do not stay.
func (k *Kernel) Refresh() {
	k.reading.Lock()
	defer k.reading.Unlock()
	k.refresh(false)
}

// refresh can also take a new BPF program as a sign of new trampolines.
func (k *Kernel) refresh(forPrograms bool) {
	const maxReadings = 8
	k.ScanPrograms()
	now := proc.Now()
	next := reading{time: now, checked: now, lastProgram: k.lastProgram.Load()}
	text, _ := os.ReadFile(filepath.Join(k.root, "proc/modules"))
	modules := kallsyms.ParseModules(text)
	if k.image != nil {
		last := &k.readings[len(k.readings)-1]
		if maps.Equal(last.Modules, modules) && (!forPrograms || last.lastProgram == next.lastProgram) {
			last.checked = now
			return
		}
	}
	list, _ := kallsyms.Read(filepath.Join(k.root, "proc/kallsyms")) // a short list only names less
	table := kallsyms.NewIndex(list, modules)
	next.Index = table.OutsideImage()
	k.readings = append(k.readings[max(len(k.readings)-maxReadings, 0):], next)
	if k.image == nil {
		k.image = table
		if k.vmlinux == nil && k.options.DebugInfo {
			k.vmlinux = findVmlinux(k.options.DebugDirs, k.buildID())
		}
	}
}

// Lookup returns the address of a symbol in the kernel's image, by any of its names.
func (k *Kernel) Lookup(name string) (uint64, bool) {
	k.reading.Lock()
	defer k.reading.Unlock()
	if k.image == nil {
		k.refresh(false)
	}
	return k.image.Lookup(name)
}

// AppendFrames appends the functions inlined at an address, and then the one that held it at a boot time.
func (k *Kernel) AppendFrames(frames []event.Frame, address uint64, kind Kind, time uint64) []event.Frame {
	k.reading.Lock()
	defer k.reading.Unlock()
	if k.image == nil {
		k.refresh(false)
	}
	if k.image.Len() == 0 {
		k.warner.warnf("%v", errHidden)
	}
	frame, inside := event.Frame{Address: address, Kernel: true}, address-uint64(kind)
	if k.image.InImage(inside) {
		frame.Object, frame.FileOffset = objectKernel, address-k.image.Start
		return k.describe(inside).appendFrames(frames, frame, kind)
	}
	var d description
	if d, frame.Object = k.describeOutside(inside, time); d.places == nil && k.options.DebugInfo {
		d.places = k.modulePlaces(frame.Object, inside, d)
	}
	return d.appendFrames(frames, frame, kind)
}

// describe is for addresses in the image, whose meaning never changes.
func (k *Kernel) describe(address uint64) *description {
	if d := k.described[address]; d != nil {
		return d
	}
	d := &description{}
	if s, ok := k.image.Find(address); ok {
		d.symbol, d.offset = s.Name, address-s.Address
		if k.vmlinux != nil && s.IsCode() {
			if err := k.vmlinux.refine(d, address-k.image.Start, k.options.DebugInfo); err != nil {
				k.warner.warnf("cannot use the debug info of %q: %v", k.vmlinux.path, err)
			}
		}
	}
	if len(k.described) >= maxDescriptions {
		clear(k.described)
	}
	k.described[address] = d
	return d
}

func (k *Kernel) describeOutside(address, when uint64) (d description, object string) {
	const recheck = uint64(200 * time.Millisecond)
	d, object, current := k.describeKnown(address, when)
	last := k.readings[len(k.readings)-1]
	if current || int64(address) >= 0 || when < last.time {
		return d, object
	}
	if when >= last.checked || proc.Now()-last.checked > recheck {
		k.refresh(d.symbol == "" && proc.Now()-last.time > recheck)
		d, object, _ = k.describeKnown(address, when)
	}
	return d, object
}

// describeKnown also reports whether the answer is known to hold at that time.
func (k *Kernel) describeKnown(address, time uint64) (_ description, object string, current bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	code, current := k.jitted.find(address, time)
	if !current {
		// The first reading after the time is the nearest to the truth, and then the ones before it.
		after := sort.Search(len(k.readings)-1, func(i int) bool { return k.readings[i].checked >= time })
		for _, r := range slices.Backward(k.readings[:after+1]) {
			// A program's extent is known from its description, so an address outside that is not in it.
			s, ok := r.Find(address)
			described := r.lastProgram != 0 && strings.HasPrefix(s.Name, "bpf_prog_")
			if ok && !described && (code == nil || r.time > code.until) {
				return description{symbol: s.Name, offset: address - s.Address}, s.Module, time <= k.readings[after].checked
			}
		}
	}
	if code == nil {
		return description{}, "", false
	}
	d := description{symbol: code.name, offset: address - code.start}
	next := sort.Search(len(code.lines), func(i int) bool { return uint64(code.lines[i].Offset) > d.offset })
	if next > 0 && k.options.DebugInfo {
		d.places = []elffile.Place{{File: code.lines[next-1].File, Line: int(code.lines[next-1].Line)}}
	}
	return d, code.object, current
}

// Close releases the debug files.
func (k *Kernel) Close() {
	k.reading.Lock()
	defer k.reading.Unlock()
	if k.vmlinux != nil {
		k.vmlinux.close()
		k.vmlinux = nil
	}
	for _, file := range k.modules {
		if file != nil {
			file.Close()
		}
	}
	clear(k.modules)
}
