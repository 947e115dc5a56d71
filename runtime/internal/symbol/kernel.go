package symbol

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/ring"
	"github.com/ktrace/ktrace/runtime/internal/symbol/internal/image"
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

	// mu guards what notices change. It is never held while a file is read.
	mu       sync.Mutex
	jitted   jitted
	programs []*event.Program

	scanning    sync.Mutex
	lastProgram atomic.Uint32

	// reading guards the rest.
	reading   sync.Mutex
	image     *kallsyms
	readings  []reading // oldest first
	vmlinux   *vmlinux
	described map[uint64]*description
}

// reading is the symbols outside the image, as kallsyms gave them at one time.
type reading struct {
	*kallsyms
	// It was read at time, and last found to be current at checked.
	time, checked uint64
	lastProgram   uint32
}

// NewKernel reads nothing yet.
func NewKernel(options Options) *Kernel {
	return &Kernel{options: options, warner: warner{warn: options.Warn}, root: "/", described: map[uint64]*description{}}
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
	switch count := len(k.image.entries); {
	case count == 0:
		return "", errHidden
	case k.vmlinux == nil:
		return fmt.Sprintf("%d from /proc/kallsyms; no vmlinux with debug info, so no lines", count), nil
	default:
		return fmt.Sprintf("%d from /proc/kallsyms, with lines from %s", count, k.vmlinux.file.Name()), nil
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
	const mostReadings = 8
	k.ScanPrograms()
	now := ring.Now()
	next := reading{time: now, checked: now, lastProgram: k.lastProgram.Load()}
	modules, _ := os.ReadFile(filepath.Join(k.root, "proc/modules"))
	if k.image != nil {
		last := &k.readings[len(k.readings)-1]
		if maps.Equal(last.modules, parseModules(modules)) && (!forPrograms || last.lastProgram == next.lastProgram) {
			last.checked = now
			return
		}
	}
	table := parseKallsyms(k.readKallsyms(), modules)
	next.kallsyms = table.outsideImage()
	k.readings = append(k.readings[max(len(k.readings)-mostReadings, 0):], next)
	if k.image == nil {
		k.image = table
		if k.vmlinux == nil && k.options.DebugInfo {
			k.vmlinux = findVmlinux(k.options.debugDirs(), k.buildID())
		}
	}
}

func (k *Kernel) readKallsyms() string {
	file, err := os.Open(filepath.Join(k.root, "proc/kallsyms"))
	if err != nil {
		return ""
	}
	defer file.Close()
	var text strings.Builder
	text.Grow(8 << 20)
	_, _ = io.CopyBuffer(&text, struct{ io.Reader }{file}, make([]byte, 256<<10)) // a short table only names less
	return text.String()
}

// Lookup returns the address of a symbol in the kernel's image, by any of its names.
func (k *Kernel) Lookup(name string) (uint64, bool) {
	k.reading.Lock()
	defer k.reading.Unlock()
	if k.image == nil {
		k.refresh(false)
	}
	return k.image.lookup(name)
}

// AppendFrames appends the functions inlined at an address, and then the one that held it at a boot time.
func (k *Kernel) AppendFrames(frames []event.Frame, address uint64, kind Kind, time uint64) []event.Frame {
	k.reading.Lock()
	defer k.reading.Unlock()
	if k.image == nil {
		k.refresh(false)
	}
	if len(k.image.entries) == 0 {
		k.warner.warnf("%v", errHidden)
	}
	frame, inside := event.Frame{Address: address, Kernel: true}, address-uint64(kind)
	if k.image.inImage(inside) {
		frame.Object, frame.FileOffset = objectKernel, address-k.image.start
		return k.describe(inside).appendFrames(frames, frame, kind)
	}
	var d description
	d, frame.Object = k.describeOutside(inside, time)
	return d.appendFrames(frames, frame, kind)
}

// describe is for addresses in the image, whose meaning never changes.
func (k *Kernel) describe(address uint64) *description {
	if d := k.described[address]; d != nil {
		return d
	}
	d := &description{}
	if s, ok := k.image.find(address); ok {
		d.symbol, d.offset = s.name, address-s.address
		if k.vmlinux != nil && s.isCode() {
			if err := k.vmlinux.refine(d, address-k.image.start, k.options.DebugInfo); err != nil {
				k.warner.warnf("cannot use the debug info of %q: %v", k.vmlinux.file.Name(), err)
			}
		}
	}
	if len(k.described) >= mostDescriptions {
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
	if when >= last.checked || ring.Now()-last.checked > recheck {
		k.refresh(d.symbol == "" && ring.Now()-last.time > recheck)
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
			s, ok := r.find(address)
			described := r.lastProgram != 0 && strings.HasPrefix(s.name, "bpf_prog_")
			if ok && !described && (code == nil || r.time > code.until) {
				return description{symbol: s.name, offset: address - s.address}, s.module, time <= k.readings[after].checked
			}
		}
	}
	if code == nil {
		return description{}, "", false
	}
	d := description{symbol: code.name, offset: address - code.start}
	next := sort.Search(len(code.lines), func(i int) bool { return uint64(code.lines[i].Offset) > d.offset })
	if next > 0 && k.options.DebugInfo {
		d.places = []image.Place{{File: code.lines[next-1].File, Line: int(code.lines[next-1].Line)}}
	}
	return d, code.object, current
}

// Close releases the vmlinux, if there is one.
func (k *Kernel) Close() {
	k.reading.Lock()
	defer k.reading.Unlock()
	if k.vmlinux != nil {
		k.vmlinux.close()
		k.vmlinux = nil
	}
}
