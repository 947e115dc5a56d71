package shell

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// run fills the place of § in a line with text, and returns what the shell prints.
func run(t rapid.TB, line, text string) (string, error) {
	var l Line
	before, after, _ := strings.Cut(line, "§")
	l.Code(before)
	l.Data(text)
	l.Code(after)
	command, err := l.Command()
	if err != nil {
		return "", err
	}
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%q: %v", command.Args, err)
	}
	return string(output), nil
}

func TestTextArrivesAsOneWordInAnyQuotes(t *testing.T) {
	lines := []string{
		`printf %s. §`,
		`printf %s. "§"`,
		`printf %s. '§'`,
		`printf %s "$(printf %s. §)"`,
		`printf %s "$(printf %s. '§')"`,
		"printf %s \"`printf %s. §`\"",
		`: "it's" \' $((1 + (2))); (printf %s. §)`,
	}
	pieces := []string{"a", " ", "'", `"`, `\`, "\n", "*", ";", "$HOME", "$(echo x)", "`echo x`", ")", "\xff", "1"}
	rapid.Check(t, func(t *rapid.T) {
		line := rapid.SampledFrom(lines).Draw(t, "line")
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "text"), "")
		if got, err := run(t, line, text); err != nil || got != text+"." {
			t.Fatalf("got %q and %v", got, err)
		}
	})
}

func TestArithmeticTakesOnlyNumbers(t *testing.T) {
	if got, err := run(t, `echo $(((1) + §))`, "-43"); err != nil || got != "-42\n" {
		t.Errorf("got %q and %v", got, err)
	}
	if got, err := run(t, `echo "$(((1) + §))"`, "a[1]"); err == nil {
		t.Errorf("a name inside arithmetic gave %q", got)
	}
}
