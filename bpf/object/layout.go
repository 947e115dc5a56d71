package object

import (
	"strconv"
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
	VarPageSize     = "kt_page_size"     // in bytes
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

// In Manifest.Types, C type n is under the typedef named TypeName(n). A type of
// the kernel is not spelled out there: it is a typedef of void whose name is
// KernelTypePrefix and then "struct file", "union u", "enum e" or "typedef t",
// and stands for whatever the running kernel has under that name.
const KernelTypePrefix = "kernel "

// TypeName returns the name in Manifest.Types of C type n.
func TypeName(n int) string { return "type" + strconv.Itoa(n) }
