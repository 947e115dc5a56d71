package probe

import "sync"

// Site is one place where a probe can fire.
type Site struct {
	// Name is the site's full name, as the probe builtin shows it.
	Name string
	Kind Kind
	// Func is the function that the site is in, if any.
	Func string
	// Target is a kernel module, a tracepoint's category, the path of a program's file, or where an iterator is pinned.
	Target string
	// Symbol is what the kernel knows the site by: a function, an event or an iterator.
	Symbol string
	// Offset counts from the start of a kernel function, or of a program's file, unless the site is Placed.
	Offset uint64
	// Address is the site's address in the kernel if that is known, the address
	// that a program was linked for, or the address that a watchpoint watches.
	Address uint64
	// Inside is set when the site is past its function's first instruction.
	Inside bool
	// Bare is set when the site is in a file that holds code, but is not ELF.
	Bare bool
	// Homonyms is set when other kernel functions are known to have this one's name.
	Homonyms bool
	// Awaited is set in a module that is not loaded yet.
	Awaited bool
	// ID is the id of a BPF program, or the perf configuration of a counter.
	ID uint64
	// Semaphore is the file offset of a USDT probe's semaphore, or 0.
	Semaphore uint64
	// Operands says where a USDT probe's arguments are, in the assembler's syntax.
	Operands []string
	// Unsafe says why the site needs --unsafe, if it does.
	Unsafe string
	Trigger

	// Copy is set where the name is a function's, and the site is in a copy that the compiler has made of it or where it is inlined.
	Copy bool
	// Go is set in a function that has its goroutine in a register, and Narrow in a 32-bit program.
	Go, Narrow bool
	// Exits is set on a return probe in a program, unless it is to use the kernel's, which replaces the return address.
	Exits *Exits

	// Described is set on a kprobe whose values are where the kernel's debug file says, and Placed if that file gives its place too.
	Described bool
	Placed    *Placement
	// Source is the line that a site is known to be on. Its file counts from the folder that the compiler ran in, and SourcePath has that too.
	Source     SourceLine
	SourcePath string

	signature func() (*Signature, error)
	fact      func(name string) string
}

// Placement is where a kprobe goes whose function may share its name with others.
type Placement struct {
	// From is the symbol that Site.Offset counts from. In a module it is empty, and Site.Address is the place.
	From string
	// Hidden, if set, says why that address is not known.
	Hidden error
	// Within counts from the start of Site.Symbol.
	Within uint64
}

// Exits is where a function's calls are seen to end.
type Exits struct {
	// Returns are its return instructions, and those of the functions that it jumps to.
	Returns []Place
	// Resumptions are the instructions after its calls, for a call whose return instruction is not among those.
	Resumptions []Place
	// Departures are jumps to code that is not known, after which no return instruction is the call's.
	Departures []Place
	// Shared is set if the calls of other functions end at its Returns too. Tails counts the functions that it jumps to.
	Shared bool
	Tails  int
	// Incomplete is set if a call may end unseen. Open is set too if that is so by a jump that cannot be followed in its own file.
	Incomplete, Open bool
	// MovesStack is set in Go, which never survives a replaced return address.
	MovesStack bool
}

// A Place is an instruction, by its file's path and its offset there.
type Place struct {
	Target string
	Offset uint64
}

// WithFacts sets how Fact is found.
func (s *Site) WithFacts(fact func(name string) string) *Site {
	s.fact = fact
	return s
}

// Fact describes what a name such as "struct ctx" or "symbol count" means at a site in a program, which may differ between its files.
func (s *Site) Fact(name string) string {
	if s.fact == nil {
		return ""
	}
	return s.fact(name)
}

// Layout is Signature, but for a function whose types are not known it has the raw values, if its site has any.
func (s *Site) Layout() (*Signature, error) {
	signature, err := s.Signature()
	if signature == nil && s.Kind.Traits().Shape == Registers && !s.Inside && !s.Copy {
		return s.rawSignature(), nil
	}
	return signature, err
}

// WithSignature sets how the site's signature is found once it is asked for, and returns s.
func (s *Site) WithSignature(find func() (*Signature, error)) *Site {
	s.signature = sync.OnceValues(find)
	return s
}

// Signature returns the types of the site's arguments and result. It is nil,
// with no error, for a kind that has none. An error says why a function's are unknown.
func (s *Site) Signature() (*Signature, error) {
	if s.signature == nil {
		return nil, nil
	}
	return s.signature()
}
