package main

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestSplitCommand(t *testing.T) {
	for text, want := range map[string][]string{
		"  cat \t/etc/hostname\n":   {"cat", "/etc/hostname"},
		`sh -c 'echo "$0" \n' ""`:   {"sh", "-c", `echo "$0" \n`, ""},
		`a\ b "c\"d\n" e'f'"g" $h*`: {"a b", `c"d\n`, "efg", "$h*"},
		`trailing\`:                 {`trailing\`},
		`echo 'open`:                nil,
		" ":                         nil,
	} {
		if got, err := splitCommand(text); !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%s gave %q and %v, want %q", text, got, err, want)
		}
	}
}

func TestSplitCommandUndoesQuoting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		words := rapid.SliceOfN(rapid.StringOf(rapid.RuneFrom([]rune("a '\"\\\n$é"))), 1, 5).Draw(t, "words")
		var line string
		for _, word := range words {
			line += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		if got, err := splitCommand(line); err != nil || !slices.Equal(got, words) {
			t.Fatalf("%s gave %q and %v", line, got, err)
		}
	})
}
