package elffile

import (
	"os"
	"slices"
	"testing"

	"github.com/ktrace/ktrace/internal/binary/cfi"
)

func TestLazyBindingOnARM64HasItsRuleFromTheLandingPad(t *testing.T) {
	const linker, bti, nop = "/usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1", 0xd503245f, 0xd503201f
	if _, err := os.Stat(linker); err != nil {
		t.Skip("it needs the C library for arm64, which make setup installs")
	}
	f := open(t, linker, Options{})
	rows, rules := f.UnwindInfo().Rows()
	i := slices.IndexFunc(rows, func(row cfi.Row) bool { return rules[row.Rule].PC == cfi.Saved(8) })
	if i < 0 {
		t.Fatal("no row finds the return address that the PLT pushed")
	}
	first, rule := uint32At(f.headers.bytesAt(rows[i].Address, 4), 0), rules[rows[i].Rule]
	if first != bti && first != nop || rule.CFAOffset != 0 || rule.SP.Offset != 16 {
		t.Errorf("the resolver's rows start at the instruction %#x, with %+v", first, rule)
	}
}
