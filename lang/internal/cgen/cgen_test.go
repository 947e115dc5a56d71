package cgen

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/lang/internal/checktest"
)

func generate(t *testing.T, text string) Output {
	t.Helper()
	output, err := Generate(checktest.Script(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return output
}

func TestContentsLeadToTheScriptsCode(t *testing.T) {
	c := generate(t, "begin { out(pid) }\n\nprofile:hz:9 { @[ustack] = count() }").Readable
	lines := strings.Split(c, "\n")
	var listed []string
	for _, entry := range regexp.MustCompile(`(?m)^// +(\d+)  \[(.*)\]$`).FindAllStringSubmatch(strings.Join(lines[:10], "\n"), -1) {
		number, _ := strconv.Atoi(entry[1])
		if listed = append(listed, entry[2]); lines[number-1] != heading(entry[2]) {
			t.Errorf("%s is said to be at line %d, which is %q", entry[2], number, lines[number-1])
		}
	}
	if got := strings.Join(listed, "|"); got != "The script|line 1: begin|line 3: profile:hz:9" {
		t.Errorf("the contents are %s", got)
	}
	if _, err := cc.Compile(t.Context(), c); err != nil {
		t.Errorf("it does not compile alone: %v", err)
	}
}

func TestTheFirstTimeShownIsTheStamp(t *testing.T) {
	for script, otherReadings := range map[string]int{
		"begin { print(nsecs(sw_tai)) }":                    0,
		"begin { print((nsecs, elapsed)) }":                 1,
		"begin { $t = nsecs; print($t) }":                   1,
		"begin { print(cpu ? nsecs : 0) }":                  1,
		"macro nsecs() { jiffies } begin { print(nsecs) } ": 0,
	} {
		_, own, _ := strings.Cut(generate(t, script).Readable, heading("The script"))
		if stamps, readings := strings.Count(own, "kt_stamp()"), strings.Count(own, "bpf_ktime_get_boot_ns()"); stamps != 1 || readings != otherReadings {
			t.Errorf("%s takes %d stamps and %d other readings", script, stamps, readings)
		}
	}
}

func TestAScriptGetsOnlyTheSupportThatItUses(t *testing.T) {
	const plain = "profile:hz:9 { @ = count() }"
	for script, function := range map[string]string{
		"profile:hz:9 { @[ustack] = count() }": "kt_ustack", "profile:hz:9 { print(1) }": "kt_send", "profile:hz:9 { out(curtask) }": "kt_capture",
	} {
		if !strings.Contains(generate(t, script).Readable, function) || strings.Contains(generate(t, plain).Readable, function) {
			t.Errorf("%s is to be in %s, and not in %s", function, script, plain)
		}
	}
}

func TestLocatedCHasTheScriptsLines(t *testing.T) {
	output := generate(t, "begin {\n\n  print(pid);\n}")
	if !strings.Contains(output.Located, "#line 3 \"script0\"\n") || strings.Contains(output.Readable, "#line") {
		t.Error("only the C for clang is to have #line")
	}
}
