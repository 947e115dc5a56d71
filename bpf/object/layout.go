package object

import (
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/internal/named"
)

// Names in the ELF file. An object has only those that its script needs.
const (
	MapEvents     = "kt_events"      // perf event array for records
	MapControl    = "kt_control"     // perf event array for print, clear and zero of maps
	MapScratch    = "kt_scratch"     // array of possible CPUs × VarSlots frames
	MapWriting    = "kt_writing"     // array by possible CPU: a u32 that is 1 from a record's stamp until it is sent
	MapFollowed   = "kt_followed"    // array of one bitmap, by process id in ktrace's namespace
	MapProbeNames = "kt_probe_names" // array of inline strings, by site
	MapFuncNames  = "kt_func_names"  // likewise

	// FollowedBytes is the size of the bitmap of pids in MapFollowed. A set of cgroups follows it.
	FollowedBytes = 1 << 19

	// ProgramFork is for the raw tracepoint sched_process_fork: it keeps MapFollowed current.
	ProgramFork = "kt_on_fork"
	// ProgramExec is for sched_process_exec: it puts in the ring MapStripped each followed process that has lost its perf events.
	ProgramExec = "kt_on_exec"
	MapStripped = "kt_stripped"

	VarState       = "kt_state"       // u32: a State
	VarWriters     = "kt_writers"     // u32[2]: one more than each thread that is writing the output, or 0
	VarExitCode    = "kt_exit_code"   // u32
	VarFired       = "kt_fired"       // u32 for each Program.Number: whether it has got past the filters on tasks
	VarCounters    = "kt_counters"    // u64 for each of Manifest.Counters
	VarGenerations = "kt_generations" // u32 for each of Manifest.Maps

	// Constants that the runtime sets, all u64.
	VarSlots        = "kt_slots"         // scratch frames a CPU, at most 16
	VarFollow       = "kt_follow"        // 1 if probes see only the processes in MapFollowed
	VarCgroupFilter = "kt_cgroup_filter" // 1 if they see only the cgroups that MapFollowed wants
	VarPIDNamespace = "kt_pid_namespace" // the inode of ktrace's pid namespace, or 0 in the first one
	VarChild        = "kt_child"         // the pid of the -c command, or 0
	VarCPUs         = "kt_cpus"          // possible CPUs
	VarStarted      = "kt_started"       // boot time at the start of the run, in ns
	VarTAIOffset    = "kt_tai_offset"    // TAI less boot time, in ns
	VarSeed         = "kt_seed"          // random, for digests

	// A u64 constant named OffsetPrefix+"task_struct__tgid" is set to that
	// member's offset in the running kernel, or NoOffset. Further "__" parts
	// name members of members. BitOffsetPrefix does the same in bits, for
	// a bitfield. SizePrefix+"upid" is set to that struct's size.
	OffsetPrefix    = "kt_offsetof__"
	BitOffsetPrefix = "kt_bitoffsetof__"
	SizePrefix      = "kt_sizeof__"
	NoOffset        = 0xffffffff

	// SectionPIDLayout holds the offsets that lead from a task to its pid. Nearly
	// every object has them, and reading the kernel's types doubles a start. So
	// they are set only in a pid namespace, to follow descendants, or if the
	// object asks for another offset too.
	SectionPIDLayout = ".rodata.pids"
)

// State says whether probes run.
type State uint32

// The states. Begin and end blocks do not look at the state, and exit() sets Exited.
const (
	Dormant State = iota
	Live
	Exited
)

// Offsets in the header that starts every record.
const (
	HeaderTime   = 0  // u64: boot time in ns
	HeaderSite   = 8  // u32: the site's number and, from ContextShift on, an event.Context
	HeaderRecord = 12 // u16: index into Manifest.Records
	HeaderLength = 14 // u16: the record's length in bytes, without the ring's padding
	HeaderPID    = 16 // u32
	HeaderTID    = 20 // u32
	HeaderComm   = 24 // 16 bytes
	HeaderSize   = 40

	ContextShift = 30

	// MaxRecord is the longest record, under the 65,516 bytes that a perf ring takes.
	MaxRecord = 65000
	// CaptureRoom is what a record keeps free for its capture plan.
	CaptureRoom = 32 << 10
)

// A blob is a value whose length varies: a u32 length, a u32 mark, then that
// many bytes. Bytes are zero from the length to the end of the 8-byte word after
// it starts, and the first two words are always written.
const (
	BlobHeader = 8

	// BlobWhole marks a blob that holds all of its value.
	BlobWhole = 0
	// BlobFault marks a blob that could not be read: its length is 0, and its second word is the address.
	BlobFault = 1
	// BlobCut and every greater mark say that the value was longer. Greater ones are a digest of the rest.
	BlobCut = 2
)

// PutString stores text in an inline string that fills dst, cut and marked if it is too long.
func PutString(dst []byte, text string) (whole bool) {
	clear(dst)
	n := copy(dst[BlobHeader:len(dst)-2], text)
	binary.LittleEndian.PutUint32(dst, uint32(n))
	if n < len(text) {
		binary.LittleEndian.PutUint32(dst[4:], BlobCut)
	}
	return n == len(text)
}

// Mark is the meaning that a typedef in the object's BTF gives to the type under it.
type Mark string

// The marks. Types without one are integers, bools and arrays, and mean what they mean in C.
// The numbers that user space names, such as MarkCgroup, are the rows of internal/named, and need no constant here.
const (
	MarkString   Mark = "string"   // blob
	MarkBuffer   Mark = "buffer"   // blob
	MarkArgv     Mark = "argv"     // blob of strings, each ended by a NUL
	MarkKstack   Mark = "kstack"   // blob; Mode says how it prints
	MarkUstack   Mark = "ustack"   // likewise
	MarkBranches Mark = "branches" // blob
	MarkUsym     Mark = "usym"     // blob
	MarkKsym     Mark = "ksym"     // u64
	MarkInet     Mark = "inet"     // u64 address family, then 16 bytes
	MarkMAC      Mark = "macaddr"  // 6 bytes
	MarkTime     Mark = "time"     // u64 ns; Texts[Number] is the strftime format, and Mode is "boot" or "tai"
	MarkCgroup   Mark = "cgroup"   // u64 id; Texts[Number] filters the hierarchies
	MarkUsername Mark = "username" // u64 uid
	MarkTuple    Mark = "tuple"    // struct; members named pad* are not part of it
	MarkFields   Mark = "fields"   // the language's record; its members' names start with "f_", which is not shown
	MarkType     Mark = "type"     // the bytes of C type Number; an integer or enum may be stored wider
	MarkAt       Mark = "at"       // u64 address of a value of C type Number, which the plan captures
	MarkArgs     Mark = "args"     // u64 address of the site's arguments, which the plan captures
	MarkLocals   Mark = "locals"   // likewise, of its local variables
	MarkRetval   Mark = "retval"   // u64 that holds a value of the site's return type or, if its signature has Results, their address
	MarkMap      Mark = "map"      // u64 generation of Maps[Number]
)

// HasText reports whether a marker's Number is an index into Manifest.Texts.
func (m Mark) HasText() bool {
	kind, _ := named.KindOf(m)
	return m == MarkTime || kind.HasText
}

// Marker is the name of a marking typedef, taken apart.
type Marker struct {
	Mark Mark
	// Tail is set on a u32 that holds a blob's offset in the record. Only the
	// blob's used words are sent. An offset of 0 means that there was no room.
	Tail bool
	Mode string
	// Number tells apart typedefs with one mark, and for some marks is an index.
	Number int
}

// String returns the typedef's name, such as kt_ustack_perf_127_t.
func (m Marker) String() string {
	parts := []string{"kt"}
	if m.Tail {
		parts = append(parts, "tail")
	}
	parts = append(parts, string(m.Mark))
	if m.Mode != "" {
		parts = append(parts, m.Mode)
	}
	return strings.Join(append(parts, strconv.Itoa(m.Number), "t"), "_")
}

// ParseMarker is the inverse of Marker.String.
func ParseMarker(typedef string) (m Marker, ok bool) {
	name, hasPrefix := strings.CutPrefix(typedef, "kt_")
	name, hasSuffix := strings.CutSuffix(name, "_t")
	name, m.Tail = strings.CutPrefix(name, "tail_")
	last := strings.LastIndexByte(name, '_')
	if !hasPrefix || !hasSuffix || last < 0 {
		return Marker{}, false
	}
	number, err := strconv.ParseUint(name[last+1:], 10, 31)
	if err != nil {
		return Marker{}, false
	}
	mark, mode, _ := strings.Cut(name[:last], "_")
	m.Mark, m.Mode, m.Number = Mark(mark), mode, int(number)
	return m, true
}

// In Manifest.Types, C type n is under the typedef named TypeName(n). A type of
// the kernel is not spelled out there: it is a typedef of void whose name is
// KernelTypePrefix and then "struct file", "union u", "enum e" or "typedef t",
// and stands for whatever the running kernel has under that name.
const KernelTypePrefix = "kernel "

// TypeName returns the name in Manifest.Types of C type n.
func TypeName(n int) string { return "type" + strconv.Itoa(n) }
