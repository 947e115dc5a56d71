package resolver

import (
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/internal/binary/instructions"
)

func TestChoices(t *testing.T) {
	const start = 0x100
	for name, test := range map[string]struct {
		set  instructions.Set
		code string
		want []uint64
	}{
		// lea 0x10(%rip),%rax; lea 0x20(%rip),%rdx; test %edi,%edi; cmovne %rdx,%rax; ret
		"a conditional move": {instructions.AMD64, "488d0510000000 488d1520000000 85ff 480f45c2 c3", []uint64{0x117, 0x12e}},
		// mov $0x500,%eax; je over; mov $0x600,%eax; ret
		"a branch": {instructions.AMD64, "b800050000 7405 b800060000 c3", []uint64{0x500, 0x600}},
		// lea 0x10(%rip),%rax; je over; mov (%rdi),%rax; ret
		"a load on one path": {instructions.AMD64, "488d0510000000 7403 488b07 c3", nil},
		// lea 0x10(%rip),%rax; call; ret
		"the result of a call": {instructions.AMD64, "488d0510000000 e800010000 c3", nil},
		// lea 0x10(%rip),%rax; cpuid; ret
		"an unnamed operand": {instructions.AMD64, "488d0510000000 0fa2 c3", nil},
		// lea 0x10(%rip),%rax; mov $1,%ah; ret
		"a part of the register": {instructions.AMD64, "488d0510000000 b401 c3", nil},
		"no way out":             {instructions.AMD64, "ebfe", nil},
		// adrp x1,0; adrp x0,0; add x1,x1,#0xbb0; add x0,x0,#0xba0; cmp w2,#0; csel x0,x0,x1,eq; ret
		"a select in the first page": {instructions.ARM64, "01000090 00000090 21c02e91 00802e91 5f000071 0000819a c0035fd6", []uint64{0xba0, 0xbb0}},
		// adrp x0,0; ldp x1,x0,[sp]; ret
		"the second of a pair": {instructions.ARM64, "00000090 e10340a9 c0035fd6", nil},
	} {
		code, err := hex.DecodeString(strings.ReplaceAll(test.code, " ", ""))
		if err != nil {
			t.Fatal(err)
		}
		read := func(address, _ uint64) []byte { return code[min(address-start, uint64(len(code))):] }
		if got, proven := Choices(test.set, read, start); !slices.Equal(got, test.want) || proven != (test.want != nil) {
			t.Errorf("%s: got %#x, %t, want %#x", name, got, proven, test.want)
		}
	}
}
