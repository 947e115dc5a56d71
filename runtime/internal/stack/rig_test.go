package stack

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/internal/kernel/host"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%+v", err)
	}
}

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("loading BPF programs needs root; the guests run this test")
	}
}

type record struct{ From, To, Flags uint64 }

// model is struct model of testdata/model.c.
type model struct {
	Address, Users, Filter, Count, Depth uint64
	Xsave, XsaveHeader                   uint64
	Entries                              [object.MaxBranches]record
	PerCPUOffsets                        [1024]uint64
}

// The values of cpu_hw_events.br_sel that the kernel derives from ktrace's filters.
const (
	anyCall         = 1<<2 | 1<<4 | 1<<9 | 1<<10 | 1<<15
	selectCallStack = 1 | anyCall&^(1<<15) | 1<<3 | 1<<16
	selectReplay    = 1 | anyCall | 1<<3 | 1<<5 | 1<<7 | 1<<18
	selectKernel    = 2 | 0x87fc | 1<<17
)

// read puts records in the buffer as the kernel does: over the start, and leaving the rest.
func (m *model) read(records []record) { m.Count = uint64(copy(m.Entries[:], records)) }

// rig is the shipped stack code in the programs of testdata/rig.c.
type rig struct {
	*ebpf.Collection
	model model
}

var compiledRigs = map[bool]*ebpf.CollectionSpec{}

// compileRig can put the model in place of the snapshot helper. Nothing else is changed.
func compileRig(t *testing.T, modelled bool) *ebpf.CollectionSpec {
	t.Helper()
	if spec := compiledRigs[modelled]; spec != nil {
		return spec.Copy()
	}
	support := "#define KT_COUNTERS 1\n" + cc.Support("stack_user.h", "stack_branches.h")
	helper := regexp.MustCompile(`KT_HELPER\(176, .*\n`).FindString(support)
	replacement := helper
	if modelled {
		replacement = "#define kt_get_branch_snapshot model_snapshot\n"
	}
	source := fmt.Sprintf("%s#define ROOM %d\n%s",
		strings.Replace(support, helper, string(must(os.ReadFile("testdata/model.c"))(t))+replacement, 1),
		object.StackWords(typetag.Ustack, 127), must(os.ReadFile("testdata/rig.c"))(t))
	spec := must(ebpf.LoadCollectionSpecFromReader(bytes.NewReader(must(cc.Compile(t.Context(), source))(t))))(t)
	kernel := ktypes.New()
	for name, variable := range spec.Variables {
		if value, isLayout := host.KernelLayout(kernel, name); isLayout {
			check(t, variable.Set(value))
		}
	}
	check(t, spec.Variables[object.VarPIDNamespace].Set(must(host.PIDNamespace())(t)))
	compiledRigs[modelled] = spec
	return spec.Copy()
}

// placed returns a copy of spec with one of its programs, or all if that is "", which is told that it runs in this context. Its other relocations are 0.
func placed(spec *ebpf.CollectionSpec, program string, context int64) *ebpf.CollectionSpec {
	spec = spec.Copy()
	maps.DeleteFunc(spec.Programs, func(name string, _ *ebpf.ProgramSpec) bool { return program != "" && name != program })
	for _, p := range spec.Programs {
		for i := range p.Instructions {
			if constant := &p.Instructions[i].Constant; *constant == object.RelocationMagic<<32|object.RelocationContext {
				*constant = context
			} else if *constant>>32 == object.RelocationMagic {
				*constant = 0
			}
		}
	}
	return spec
}

// loadRig loads one of the programs.
func loadRig(t *testing.T, spec *ebpf.CollectionSpec, program string, shared map[string]*ebpf.Map) *rig {
	t.Helper()
	spec = placed(spec, program, object.ContextRaw)
	collection := must(ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: shared}))(t)
	t.Cleanup(collection.Close)
	return &rig{Collection: collection}
}

// loadModelRig points the support code at the model's account of the LBR, but for the constants that a kernel lacks.
func loadModelRig(t *testing.T, spec *ebpf.CollectionSpec, program string, mode object.LBRMode, lacks ...string) *rig {
	t.Helper()
	locator := loadRig(t, spec, "locate_model", nil)
	locator.run(t)
	m := model{Users: 1, Depth: object.MaxBranches}
	m.Address = binary.NativeEndian.Uint64(must(locator.Maps["model"].LookupBytes(uint32(0)))(t))
	m.Filter = map[object.LBRMode]uint64{object.LBRCallStack: selectCallStack, object.LBRReplay: selectReplay, object.LBRKernel: selectKernel}[mode]
	at := func(offset uintptr) uint64 { return m.Address + uint64(offset) }
	spec = spec.Copy()
	account := map[string]uint64{
		object.VarPerCPUOffsets: at(unsafe.Offsetof(m.PerCPUOffsets)), object.VarLBRUsers: at(unsafe.Offsetof(m.Users)),
		object.VarLBRFilter: at(unsafe.Offsetof(m.Filter)), object.VarLBRCount: at(unsafe.Offsetof(m.Count)),
		object.VarLBREntries: at(unsafe.Offsetof(m.Entries)), object.VarLBRXsave: at(unsafe.Offsetof(m.Xsave)),
		object.VarLBRXsaveHeader: uint64(unsafe.Offsetof(m.XsaveHeader)),
	}
	maps.DeleteFunc(account, func(name string, _ uint64) bool { return slices.Contains(lacks, name) })
	check(t, (&lbr{mode: mode, account: account}).configure(spec))
	r := loadRig(t, spec, program, map[string]*ebpf.Map{"model": locator.Maps["model"]})
	r.model = m
	return r
}

func (r *rig) storeModel(t *testing.T) {
	check(t, r.Maps["model"].Put(uint32(0), unsafe.Pointer(&r.model)))
}

func (r *rig) run(t *testing.T) {
	for _, program := range r.Programs {
		must(program.Run(&ebpf.RunOptions{}))(t)
	}
}

// capture is struct result of testdata/rig.c.
type capture struct {
	number uint64
	// openReturns counts the returns whose calls were older than the records.
	openReturns int
	blob        blob
}

func (r *rig) result(t *testing.T) capture {
	const returnsAt, blobAt = 12, 80
	data := must(r.Maps["result"].LookupBytes(uint32(0)))(t)
	order := binary.NativeEndian
	return capture{order.Uint64(data), int(order.Uint32(data[returnsAt:])), data[blobAt+wire.BlobHeader:][:order.Uint32(data[blobAt:])]}
}
