package check_test

import (
	"strings"
	"testing"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang/internal/checktest"
)

func TestOnlyInCommand(t *testing.T) {
	for _, test := range []struct {
		macros, predicate string
		want              bool
	}{
		{"", "pid == cpid", true},
		{"", "cpu == 0 && (cpid == pid && uid == 0)", true},
		{"", "(uint64)pid(curr_ns) == cpid", true},
		{"macro mine() { pid == cpid }", "mine", true},
		{"macro cpid() { tid }", "pid == cpid", false},
		{"macro pid() { cpid }", "pid == cpid", false},
		{"", "pid(init) == cpid", false},
		{"", "(uint8)pid == (uint8)cpid", false},
		{"", "pid == cpid || cpu == 0", false},
		{"", "pid == cpid ? cpu == 0 : true", false},
		{"", "pid != cpid", false},
		{"", "!(pid == cpid)", false},
	} {
		script := checktest.Script(t, test.macros+" profile:hz:9 /"+test.predicate+"/ { @[ustack] = count() }")
		if got := script.Programs[0].Stacks&object.OnlyInCommand != 0; got != test.want {
			t.Errorf("%s /%s/: got %t", test.macros, test.predicate, got)
		}
	}
}

func TestAMapsTypeFitsEveryUse(t *testing.T) {
	for text, want := range map[string]string{
		"begin { @[pid] = cpu }":                       "uint32 uint32",
		"end { print(@[cpu]) } begin { @[pid] = uid }": "uint32 uint64",
		"begin { @[pid] = cpu; @[uid] = (int8)cpu }":   "uint64 int64",
	} {
		m := checktest.Script(t, text).Maps[0]
		if got := m.Key.String() + " " + m.Value.String(); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestABlockIsCheckedOnceForEachKind(t *testing.T) {
	var kinds []string
	for _, program := range checktest.Script(t, "profile:hz:1, interval:1s, profile:hz:2 { @ = count() } end {}").Programs {
		kinds = append(kinds, string(program.Kind))
	}
	if got := strings.Join(kinds, " "); got != "profile interval end" {
		t.Errorf("got the programs %s", got)
	}
}

func TestEveryMistakeIsReported(t *testing.T) {
	_, err := checktest.Check(t, "begin {\n print(pdi);\n print(1 / 0);\n}")
	for _, want := range []string{`test.kt:2:8: error: unknown name "pdi"`, "test.kt:3:8: error: division by zero"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
