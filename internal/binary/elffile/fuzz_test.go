package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
)

// askEverything asks of a file all that a probe or a stack can, and reports whether an address had a name.
func askEverything(data []byte, offsets []uint64) (named bool) {
	f, err := Open(bytes.NewReader(data), int64(len(data)), Options{})
	if err != nil {
		return false
	}
	defer f.Close()
	f.headers.debugLink()
	f.Lookup("step")
	f.Libraries()
	f.IsGo()
	f.RestartableRanges()
	f.UnwindInfo().Digest()
	f.UnwindInfo().Rows()
	_, _ = f.Markers()
	_, _ = f.Statements("program.c", 9, 0)
	symbols, _ := f.Symbols()
	addresses := []uint64{f.Entry()}
	for _, symbol := range symbols[:min(len(symbols), 8)] {
		addresses = append(addresses, symbol.Start)
	}
	for _, offset := range offsets {
		address, _ := f.Address(offset)
		_, found := f.Symbol(address)
		named, addresses = named || found, append(addresses, address)
	}
	for _, address := range addresses {
		_, _ = f.Places(address)
		f.Offset(address, elf.PF_X)
		f.Call(address)
		f.Stub(address)
		f.Pointer(address)
		f.IsOutermost(address)
		f.IsIndirect(address)
		if function, ok := f.Function(address); ok {
			f.Exits(function)
			f.Unwinding(function)
			f.LineStarts(function)
		}
	}
	return named
}

const smallProgram = `gcc -g -O1 -Wl,-z,noseparate-code -Wl,-z,norelro -o app "$0"; `

func TestDamagedFilesDoNotPanic(t *testing.T) {
	path := build(t, smallProgram)
	whole, f := read(t, path), open(t, path, Options{})
	var offsets []uint64
	for _, name := range []string{"step", "main", "_init"} {
		address, _ := f.Lookup(name)
		offset, _ := f.Offset(address, elf.PF_X)
		offsets = append(offsets, offset)
	}
	random := rand.New(rand.NewPCG(1, 2))
	const runs = 3000
	named := 0
	for range runs {
		data := slices.Clone(whole)
		for range 1 + random.IntN(40) {
			value := []uint64{0, 1, 1 << 31, 1 << 63, ^uint64(0), random.Uint64()}[random.IntN(6)]
			copy(data[random.IntN(len(data)):], binary.LittleEndian.AppendUint64(nil, value)[:1<<random.IntN(4)])
		}
		if askEverything(data, offsets) {
			named++
		}
	}
	if named < runs/2 || named == runs {
		t.Errorf("%d of %d damaged files had names, so the damage misses its mark", named, runs)
	}
}

func FuzzFile(f *testing.F) {
	// A Go program is too large a seed, so a C one gets the start of a Go table.
	const goTable = `printf '\361\377\377\377\0\0\1\10\2\0\0\0\0\0\0\0' >table; for i in 1 2 3 4 5 6 7 8 9 10 11 12; do printf 'H\0\0\0\0\0\0\0' >>table; done; `
	for _, script := range []string{
		smallProgram, smallProgram + "objcopy --compress-debug-sections app", smallProgram + goTable + "strip app; objcopy --add-section .gopclntab=table app",
		`echo 'int n; void _start(void) { n++; }' | gcc -gdwarf-4 -m32 -nostdlib -static -Wl,-z,noseparate-code -o app -x c -`,
	} {
		f.Add(read(f, build(f, script)), uint64(0x700))
	}
	f.Fuzz(func(_ *testing.T, data []byte, offset uint64) { askEverything(data, []uint64{offset}) })
}
