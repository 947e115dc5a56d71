package probe

import (
	"cmp"
	_ "embed" // the syscall tables
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Arch is all that ktrace knows of one kind of CPU.
type Arch struct {
	// Name is Go's name for it.
	Name string
	// Registers lists the words of the kernel's struct pt_regs, in order.
	Registers []string
	// Aliases gives the other names of registers.
	Aliases map[string]string
	// Arguments and GoArguments are the registers that carry integer arguments, in C and in Go.
	Arguments, GoArguments                   []string
	Result, StackPointer, InstructionPointer string
	// ReturnAddressSize is what a call pushes on the stack.
	ReturnAddressSize int
	// SyscallPrefix starts the names of the kernel's system call handlers.
	SyscallPrefix string
	// SyscallRegisters holds a system call's number and then its arguments. It is nil where the kernel saves the number elsewhere.
	SyscallRegisters []string
	// SavedNumber and SavedArguments say where the saved registers have a system call's number and arguments until its exit, in words.
	SavedNumber    int
	SavedArguments []int
	// TagBits counts the top bits of a user's pointer that the CPU ignores.
	TagBits int

	// Goroutine is the register in which Go keeps the running one, and Link that of the return address, if the CPU has one.
	Goroutine, Link string

	secondResult string
	goFloats     int
	classify     func(value) passing
	// syscalls and syscalls32 list the calls of 64-bit and of 32-bit programs.
	syscalls, syscalls32 string
}

var (
	//go:embed syscalls/amd64.txt
	amd64Syscalls string
	//go:embed syscalls/arm64.txt
	arm64Syscalls string
	//go:embed syscalls/386.txt
	i386Syscalls string
)

// AMD64 describes x86-64.
var AMD64 = &Arch{
	Name:      "amd64",
	Registers: strings.Fields("r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di orig_ax ip cs flags sp ss"),
	Aliases: map[string]string{
		"go0": "ax", "go1": "bx", "go2": "cx", "go3": "di", "go4": "si", "go5": "r8", "go6": "r9", "go7": "r10", "go8": "r11",
		"rax": "ax", "rbx": "bx", "rcx": "cx", "rdx": "dx", "rsi": "si", "rdi": "di", "rbp": "bp", "rsp": "sp",
		"rip": "ip", "pc": "ip", "orig_rax": "orig_ax", "eflags": "flags",
	},
	Arguments:   strings.Fields("di si dx cx r8 r9"),
	GoArguments: strings.Fields("ax bx cx di si r8 r9 r10 r11"),
	Result:      "ax", StackPointer: "sp", InstructionPointer: "ip",
	ReturnAddressSize: 8,
	SyscallPrefix:     "__x64_",
	SyscallRegisters:  strings.Fields("orig_ax di si dx r10 r8 r9"),
	SavedNumber:       15,
	SavedArguments:    []int{14, 13, 12, 7, 9, 8},
	Goroutine:         "r14", secondResult: "dx", goFloats: 15,
	classify: classifySystemV,
	syscalls: amd64Syscalls, syscalls32: i386Syscalls,
}

// ARM64 describes 64-bit Arm.
var ARM64 = &Arch{
	Name:        "arm64",
	Registers:   append(numbered("x", 31), "sp", "pc", "pstate"),
	Aliases:     arm64Aliases(),
	Arguments:   numbered("x", 8),
	GoArguments: numbered("x", 16),
	Result:      "x0", StackPointer: "sp", InstructionPointer: "pc",
	SyscallPrefix:  "__arm64_",
	SavedNumber:    35,
	SavedArguments: []int{34, 1, 2, 3, 4, 5}, // orig_x0 and syscallno follow pstate
	TagBits:        8,
	Goroutine:      "x28", Link: "x30", secondResult: "x1", goFloats: 16,
	classify: classifyAAPCS,
	syscalls: arm64Syscalls,
}

func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

func arm64Aliases() map[string]string {
	aliases := map[string]string{"fp": "x29", "lr": "x30", "ip": "pc"}
	for i, name := range numbered("x", 31) {
		aliases["r"+strconv.Itoa(i)] = name
		if i <= 8 {
			aliases["go"+strconv.Itoa(i)] = name
		}
	}
	return aliases
}

// Host returns the CPU that ktrace was built for.
func Host() *Arch {
	if runtime.GOARCH == ARM64.Name {
		return ARM64
	}
	return AMD64
}

// Register returns a register's offset in struct pt_regs.
func (a *Arch) Register(name string) (offset int, ok bool) {
	if usual, isAlias := a.Aliases[name]; isAlias {
		name = usual
	}
	i := slices.Index(a.Registers, name)
	return i * 8, i >= 0
}

// HasRegister reports whether any supported CPU has the register. An object is
// not tied to a CPU, so the runtime checks again for the one it is on.
func HasRegister(name string) bool {
	_, onAMD64 := AMD64.Register(name)
	_, onARM64 := ARM64.Register(name)
	return onAMD64 || onARM64
}

// SyscallNames returns the names of this CPU's system calls by number. Unused numbers have "".
// The slice is shared: do not change it.
func SyscallNames() []string { return syscallNames() }

// SyscallOfEvent returns the number of the system call that tracepoints know by this name.
func SyscallOfEvent(name string) (number int, known bool) {
	name = cmp.Or(usualNames[name], name)
	number = slices.Index(SyscallNames(), name)
	return number, number >= 0 && name != ""
}

// usualNames holds the calls that the kernel's own code knows by other names.
var usualNames = map[string]string{"newfstat": "fstat", "newlstat": "lstat", "newstat": "stat", "newuname": "uname", "sendfile64": "sendfile", "umount": "umount2"}

// SyscallHandler returns the kernel's function for a system call, or "" if there is no such call.
func SyscallHandler(name string) string {
	if _, known := SyscallOfEvent(name); !known {
		return ""
	}
	for own, usual := range usualNames {
		if usual == name {
			name = own
		}
	}
	return Host().SyscallPrefix + "sys_" + name
}

// SyscallNames32 is SyscallNames for 32-bit programs. It is empty on arm64.
func SyscallNames32() []string { return readSyscallNames(Host().syscalls32) }

var syscallNames = sync.OnceValue(func() []string { return readSyscallNames(Host().syscalls) })

func readSyscallNames(table string) (names []string) {
	for line := range strings.Lines(table) {
		digits, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if number, err := strconv.Atoi(digits); err == nil && number >= len(names) {
			names = append(append(names, make([]string, number-len(names))...), name)
		}
	}
	return names
}
