package location

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

func TestParseOperand(t *testing.T) {
	for arch, cases := range map[*CPU]map[string]Operand{
		&AMD64: {
			"-4@$-5":                {Size: 4, Signed: true, Value: -5},
			"%rdi":                  {Size: 8, Base: "di"},
			"2@%r8w":                {Size: 2, Base: "r8"},
			"1@%sil":                {Size: 1, Base: "si"},
			"1@%bh":                 {Size: 1, Base: "bx", SecondLowestByte: true},
			"-4@-20(%rbp)":          {Size: 4, Signed: true, Memory: true, Base: "bp", Scale: 1, Value: -20},
			"8f@(%rax,%r12,8)":      {Size: 8, Memory: true, Base: "ax", Index: "r12", Scale: 8},
			"4@table(,%rdx,4)":      {Size: 4, Memory: true, Index: "dx", Scale: 4, Symbol: "table"},
			"8@16+count.0(%rip)":    {Size: 8, Memory: true, Base: "ip", Scale: 1, Symbol: "count.0", Value: 16},
			"8@$0xffffffffffffffff": {Size: 8, Value: -1},
		},
		&ARM64: {
			"-4@5":           {Size: 4, Signed: true, Value: 5},
			"4@w3":           {Size: 4, Base: "x3"},
			"8@[sp,-16]":     {Size: 8, Memory: true, Base: "sp", Value: -16},
			"8@[x0,x1,lsl3]": {Size: 8, Memory: true, Base: "x0", Index: "x1", Scale: 8},
		},
	} {
		for text, want := range cases {
			if got, err := ParseOperand(*arch, text); err != nil || got != want {
				t.Errorf("%s: got %+v, %v; want %+v", text, got, err, want)
			}
		}
	}
	for _, text := range []string{"", "3@%rax", "8f@%xmm0", "8@%fs:8", "8@(%rax,%rbx,3)", "8@a+b"} {
		if got, err := ParseOperand(AMD64, text); err == nil {
			t.Errorf("%q is taken for %+v", text, got)
		}
	}
}

func TestOperandRoundTrip(t *testing.T) {
	register := rapid.SampledFrom([]string{"ax", "bx", "si", "bp", "sp"})
	rapid.Check(t, func(t *rapid.T) {
		want := Operand{
			Size: 4, Memory: true, Base: register.Draw(t, "base"), Index: register.Draw(t, "index"),
			Scale: 1 << rapid.IntRange(0, 3).Draw(t, "shift"), Value: rapid.Int64().Draw(t, "value"),
		}
		text := fmt.Sprintf("4@%d(%%r%s,%%r%s,%d)", want.Value, want.Base, want.Index, want.Scale)
		if got, err := ParseOperand(AMD64, text); err != nil || got != want {
			t.Fatalf("%s: got %+v, %v", text, got, err)
		}
		// Damage must give an error or an operand, never a panic.
		cut := rapid.IntRange(0, len(text)).Draw(t, "cut")
		for _, arch := range []*CPU{&AMD64, &ARM64} {
			if o, err := ParseOperand(*arch, text[:cut]+rapid.StringMatching(`[-+,()\[\]%w]{0,3}`).Draw(t, "tail")); err == nil {
				o.Location()
			}
		}
	})
}
