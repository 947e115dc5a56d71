package kallsyms

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestListReadsWhatTheKernelWrites(t *testing.T) {
	symbol := rapid.Custom(func(t *rapid.T) Symbol {
		return Symbol{
			Address: rapid.Uint64().Draw(t, "address"), Type: rapid.SampledFrom([]byte("TtWDbA")).Draw(t, "type"),
			Name: rapid.StringMatching(`[\w.$]{1,20}`).Draw(t, "name"), Module: rapid.StringMatching(`\w{0,8}`).Draw(t, "module"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOf(symbol).Draw(t, "symbols")
		var text strings.Builder
		for _, s := range want {
			fmt.Fprintf(&text, "%016x %c %s", s.Address, s.Type, s.Name)
			if s.Module != "" {
				fmt.Fprintf(&text, "\t[%s]", s.Module)
			}
			text.WriteString(rapid.SampledFrom([]string{"\n", "\n\n", "\njunk\n", "\n0 T\n"}).Draw(t, "ending"))
		}
		var got []Symbol
		for _, s := range List(text.String()).All {
			got = append(got, s)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v", got)
		}
	})
}
