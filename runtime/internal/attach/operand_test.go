package attach

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/probe"
)

func TestParseOperand(t *testing.T) {
	for arch, cases := range map[*probe.Arch]map[string]operand{
		probe.AMD64: {
			"-4@$-5":                {size: 4, signed: true, value: -5},
			"%rdi":                  {size: 8, base: "di"},
			"2@%r8w":                {size: 2, base: "r8"},
			"1@%sil":                {size: 1, base: "si"},
			"1@%bh":                 {size: 1, base: "bx", secondLowestByte: true},
			"-4@-20(%rbp)":          {size: 4, signed: true, memory: true, base: "bp", scale: 1, value: -20},
			"8f@(%rax,%r12,8)":      {size: 8, memory: true, base: "ax", index: "r12", scale: 8},
			"4@table(,%rdx,4)":      {size: 4, memory: true, index: "dx", scale: 4, symbol: "table"},
			"8@16+count.0(%rip)":    {size: 8, memory: true, base: "ip", scale: 1, symbol: "count.0", value: 16},
			"8@$0xffffffffffffffff": {size: 8, value: -1},
		},
		probe.ARM64: {
			"-4@5":           {size: 4, signed: true, value: 5},
			"4@w3":           {size: 4, base: "x3"},
			"8@[sp,-16]":     {size: 8, memory: true, base: "sp", value: -16},
			"8@[x0,x1,lsl3]": {size: 8, memory: true, base: "x0", index: "x1", scale: 8},
		},
	} {
		for text, want := range cases {
			if got, err := parseOperand(arch, text); err != nil || got != want {
				t.Errorf("%s: got %+v, %v; want %+v", text, got, err, want)
			}
		}
	}
	for _, text := range []string{"", "3@%rax", "8f@%xmm0", "8@%fs:8", "8@(%rax,%rbx,3)", "8@a+b"} {
		if got, err := parseOperand(probe.AMD64, text); err == nil {
			t.Errorf("%q is taken for %+v", text, got)
		}
	}
}

func TestOperandRoundTrip(t *testing.T) {
	register := rapid.SampledFrom([]string{"ax", "bx", "si", "bp", "sp"})
	rapid.Check(t, func(t *rapid.T) {
		want := operand{
			size: 4, memory: true, base: register.Draw(t, "base"), index: register.Draw(t, "index"),
			scale: 1 << rapid.IntRange(0, 3).Draw(t, "shift"), value: rapid.Int64().Draw(t, "value"),
		}
		text := fmt.Sprintf("4@%d(%%r%s,%%r%s,%d)", want.value, want.base, want.index, want.scale)
		if got, err := parseOperand(probe.AMD64, text); err != nil || got != want {
			t.Fatalf("%s: got %+v, %v", text, got, err)
		}
		// Damage must give an error or an operand, never a panic.
		cut := rapid.IntRange(0, len(text)).Draw(t, "cut")
		for _, arch := range []*probe.Arch{probe.AMD64, probe.ARM64} {
			if o, err := parseOperand(arch, text[:cut]+rapid.StringMatching(`[-+,()\[\]%w]{0,3}`).Draw(t, "tail")); err == nil {
				o.form(arch)
			}
		}
	})
}
