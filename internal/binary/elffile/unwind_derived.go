package elffile

import (
	"bytes"
	"debug/elf"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/ktrace/ktrace/internal/binary/cfi"
)

// Every program has a little code that its toolchain gives no rows, and a new
// process spends its first page faults there. These functions derive the rows.

func (u *UnwindInfo) derive(start, size uint64, rule cfi.Rule) {
	u.derived = append(u.derived, derivedRange{start, start + size, rule})
}

// deriveStubs covers the PLT, for which lld writes no rows, nor any linker on arm64.
func (u *UnwindInfo) deriveStubs() {
	const slot, largestPLT = 16, 4 << 20
	for _, name := range []string{".plt", ".iplt", ".plt.sec", ".plt.got"} {
		s := u.file.headers.section(name)
		switch {
		case s == nil || s.Size > largestPLT:
		case u.arch == cfi.ARM64:
			u.deriveARM64Stubs(s.Addr, s.Size)
		case name != ".plt":
			u.derive(s.Addr, s.Size, u.arch.Frameless(0))
		case !u.file.hasRowsFrom(s.Addr):
			for i, code := range slices.Collect(slices.Chunk(u.file.headers.content(name, largestPLT), slot)) {
				u.deriveSlot(s.Addr+uint64(i*slot), code)
			}
		}
	}
}

// deriveARM64Stubs knows that only the header, which leads to the dynamic linker, uses the stack.
func (u *UnwindInfo) deriveARM64Stubs(start, size uint64) {
	const header, push = 32, "\xf0\x7b\xbf\xa9" // stp x16, x30, [sp, #-16]!
	if at := bytes.Index(u.file.headers.bytesAt(start, 8), []byte(push)); at >= 0 && size >= header {
		pushed := uint64(at + len(push))
		u.derive(start, pushed, u.arch.Frameless(0))
		u.derive(start+pushed, header-pushed, u.arch.Frameless(16))
		start, size = start+header, size-header
	}
	u.derive(start, size, u.arch.Frameless(0))
}

func (u *UnwindInfo) deriveSlot(address uint64, code []byte) {
	var depth int32
	if bytes.HasPrefix(code, []byte{0xff, 0x35}) { // the first slot, which the others jump to after a push
		depth = 8
	}
	for len(code) > 0 {
		instruction := decode(code)
		if instruction.Len == 0 {
			return
		}
		u.derive(address, uint64(instruction.Len), u.arch.Frameless(depth))
		if instruction.Op == x86asm.PUSH {
			depth += 8
		}
		address, code = address+uint64(instruction.Len), code[instruction.Len:]
	}
}

func (f *File) hasRowsFrom(address uint64) bool {
	function, found := f.UnnamedFunction(address)
	return found && function.Start == address
}

// deriveSigreturn finds by its bytes the code that signal handlers return to, in musl and in arm64's vDSO.
func (u *UnwindInfo) deriveSigreturn() {
	const largestLibc = 2 << 20
	call := u.file.sigreturnCode()
	if segments := u.file.CodeSegments(); len(segments) > 0 && segments[0].Size <= largestLibc {
		if at := bytes.Index(u.file.headers.bytesAt(segments[0].Address, segments[0].Size), call); at > 0 {
			u.derived = append(u.derived, sigreturnRanges(segments[0].Address+uint64(at), uint64(len(call)))...)
		}
	}
}

func (f *File) sigreturnCode() []byte {
	if f.Machine() == elf.EM_AARCH64 {
		return []byte("\x68\x11\x80\xd2\x01\x00\x00\xd4") // mov x8, #139; svc #0
	}
	return []byte("\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05") // mov $15, %rax; syscall
}

// IsSigreturn reports whether the code at an address is what signal handlers return to. Unwinders know it by its bytes.
func (f *File) IsSigreturn(address uint64) bool {
	code := f.sigreturnCode()
	return bytes.Equal(f.Read(address, uint64(len(code))), code)
}

// sigreturnRanges adds the byte before the code, by which a return address is looked up, and the
// byte after it, where a thread in the call stands. Each is apart, since another function may have it.
func sigreturnRanges(start, size uint64) []derivedRange {
	signal := cfi.Rule{Kind: cfi.Signal}
	return []derivedRange{{start - 1, start, signal}, {start, start + size, signal}, {start + size, start + size + 1, signal}}
}

// addCloneGaps covers the system call in glibc's clone and clone3, whose rows end before it because they would be wrong in the new thread.
func (u *UnwindInfo) addCloneGaps(b *cfi.Builder) {
	const longestGap, maxGaps = 16, 64
	rule := u.arch.Frameless(0)
	rule.Kind = cfi.Clone
	gaps := 0
	for start, end := range b.GapsBeforeOutermost {
		if gaps++; gaps > maxGaps {
			return
		}
		if end-start <= longestGap && string(u.file.headers.bytesAt(start, 2)) == "\x0f\x05" {
			b.Range(start, end, rule)
		}
	}
}

// mendLazyBinding is for glibc's resolver on arm64. Its rows tell where the PLT has pushed the
// return address, but not that it has moved the stack, and only from after the landing pad.
func (u *UnwindInfo) mendLazyBinding(rows []cfi.Row, rules []cfi.Rule) {
	const bti, nop = "\x5f\x24\x03\xd5", "\x1f\x20\x03\xd5"
	for i, rule := range rules {
		if rule.PC == cfi.Saved(8) && rule.SP == (cfi.Place{Base: cfi.CFA}) {
			rules[i].SP.Offset = 16
		}
	}
	for i := 1; i < len(rows); i++ {
		if rules[rows[i].Rule].PC != cfi.Saved(8) || rules[rows[i-1].Rule] != u.arch.Frameless(0) || rows[i].Address-rows[i-1].Address < 4 {
			continue
		}
		switch pad := rows[i].Address - 4; string(u.file.headers.bytesAt(pad, 4)) {
		case bti, nop:
			if rows[i-1].Address == pad {
				rows[i-1].Rule = rows[i].Rule
			} else {
				rows[i].Address = pad
			}
		}
	}
}

// markClones is addCloneGaps for arm64, where the rows go on through the call, and are wrong in the new thread until it branches.
func (u *UnwindInfo) markClones(rows []cfi.Row, rules []cfi.Rule) ([]cfi.Row, []cfi.Rule) {
	const reach, untilBranch, call = 48, 8, "\x01\x00\x00\xd4" // svc #0
	for i := len(rows) - 1; i > 0 && len(rules) < cfi.MaxRules; i-- {
		if rules[rows[i].Rule].Kind != cfi.Outermost {
			continue
		}
		from := rows[i].Address - min(reach, rows[i].Address)
		at := bytes.LastIndex(u.file.headers.bytesAt(from, reach), []byte(call))
		start := from + uint64(at+len(call))
		j := i - 1
		for j > 0 && rows[j].Address >= start {
			j--
		}
		if rule := rules[rows[j].Rule]; at >= 0 && at%4 == 0 && rule.Kind == cfi.Call && rows[j].Address < start && start+untilBranch < rows[j+1].Address {
			rule.Kind = cfi.Clone
			rows = slices.Insert(rows, j+1, cfi.Row{Address: start, Rule: uint32(len(rules))}, cfi.Row{Address: start + untilBranch, Rule: rows[j].Rule})
			rules, i = append(rules, rule), j+1
		}
	}
	return rows, rules
}

// deriveStartFiles covers _init, _fini and GCC's functions that run with the constructors.
// From a function's first instruction on, each one's effect on the stack is known.
func (u *UnwindInfo) deriveStartFiles() {
	const maxInstructions = 512
	type position struct {
		address uint64
		rule    cfi.Rule
	}
	var queue []position
	enter := func(address uint64) { queue = append(queue, position{address, u.arch.Frameless(0)}) }
	for _, address := range u.file.headers.initializers() {
		enter(address)
	}
	seen := map[uint64]bool{}
	for ; len(queue) > 0 && len(seen) < maxInstructions; queue = queue[1:] {
		at := queue[0]
		if seen[at.address] || u.file.hasRowsFrom(at.address) || u.file.headers.pltAt(at.address) != nil {
			continue
		}
		seen[at.address] = true
		instruction := decode(u.file.headers.bytesAt(at.address, longestInstruction))
		if instruction.Len == 0 {
			continue
		}
		u.derive(at.address, uint64(instruction.Len), at.rule)
		next := at.address + uint64(instruction.Len)
		if distance, direct := instruction.Args[0].(x86asm.Rel); direct && instruction.Op == x86asm.CALL {
			enter(next + uint64(distance))
		} else if direct {
			queue = append(queue, position{next + uint64(distance), at.rule})
		}
		if rule, goesOn := ruleAfter(at.rule, instruction); goesOn {
			queue = append(queue, position{next, rule})
		}
	}
}

// ruleAfter reports false for an instruction that does not go on to the next, or whose effect on the stack is unknown.
func ruleAfter(rule cfi.Rule, instruction x86asm.Inst) (_ cfi.Rule, goesOn bool) {
	saved := map[x86asm.Arg]*cfi.Place{x86asm.RBP: &rule.FP, x86asm.RBX: &rule.BX}[instruction.Args[0]]
	amount, isConstant := instruction.Args[1].(x86asm.Imm)
	switch op := instruction.Op; {
	case op == x86asm.PUSH:
		if rule.CFAOffset += 8; saved != nil && saved.Base == cfi.Same {
			*saved = cfi.Saved(int16(-rule.CFAOffset))
		}
	case op == x86asm.POP:
		if saved != nil && *saved == cfi.Saved(int16(-rule.CFAOffset)) {
			*saved = cfi.Place{Base: cfi.Same}
		}
		rule.CFAOffset -= 8
	case instruction.Args[0] == x86asm.RSP && op == x86asm.SUB && isConstant:
		rule.CFAOffset += int32(amount)
	case instruction.Args[0] == x86asm.RSP && op == x86asm.ADD && isConstant:
		rule.CFAOffset -= int32(amount)
	case instruction.Args[0] == x86asm.RSP, slices.Contains([]x86asm.Op{x86asm.RET, x86asm.JMP, x86asm.LEAVE, x86asm.HLT, x86asm.UD2, x86asm.INT}, op):
		return rule, false
	}
	return rule, rule.CFAOffset >= 8 && rule.CFAOffset < 1<<15
}

// initializers lists the first functions that the loader calls in a file, and those that it calls at the end.
func (h *headers) initializers() (addresses []uint64) {
	const maxEntries = 16
	unfilled := map[uint64]bool{}
	for _, name := range []string{".init", ".fini"} {
		if s := h.section(name); s != nil {
			addresses = append(addresses, s.Addr)
		}
		s := h.section(name + "_array")
		for i := uint64(0); s != nil && i < min(s.Size/8, maxEntries); i++ {
			if entry := h.bytesAt(s.Addr+8*i, 8); len(entry) == 8 && le.Uint64(entry) != 0 {
				addresses = append(addresses, le.Uint64(entry))
			} else {
				unfilled[s.Addr+8*i] = true
			}
		}
	}
	if len(unfilled) > 0 { // lld leaves them to the loader
		for r := range h.relocations(".rela.dyn") {
			if unfilled[r.Off] && r.Addend != 0 {
				addresses, unfilled[r.Off] = append(addresses, uint64(r.Addend)), false
			}
		}
	}
	return addresses
}
