package test

import (
	"regexp"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

var (
	consoleBlock = regexp.MustCompile("(?ms)^```console\n(.*?)^```$")
	// A command goes on after a backslash, and inside single quotes.
	prompt      = regexp.MustCompile(`(?m)^\$ ((?:\\\n|'[^']*'|[^'\n])*)\n`)
	kernelProbe = regexp.MustCompile(`k(ret)?probe:|errorigin|funclatency`)
	// recordStart is a record's time, and its process with the pid left out.
	recordStart = regexp.MustCompile(`^\d\d:\d\d:\d\d\.\d+ ([^/]*)/\d+ `)
)

// sessions runs the shell sessions that a page of the manual shows.
func sessions(ts *testscript.TestScript, negated bool, args []string) {
	usage(ts, !negated && len(args) == 2 && (args[1] == host || args[1] == "guest" && inGuest()), "sessions FILE (host | guest)")
	var ran int
	for _, match := range consoleBlock.FindAllStringSubmatch(ts.ReadFile(args[0]), -1) {
		block := match[1]
		if needsGuest(block) != (args[1] == "guest") {
			continue
		}
		shown := prompt.Split(block, -1)[1:]
		for i, command := range prompt.FindAllStringSubmatch(block, -1) {
			ts.Logf("$ %s", command[1])
			ts.Check(ts.Exec("sh", "-c", strings.TrimPrefix(command[1], "sudo ")))
			expectLines(ts, shown[i], ts.ReadFile("stdout"))
			ran++
		}
	}
	if ran == 0 {
		ts.Fatalf("%s shows no command to run here", args[0])
	}
}

func needsGuest(block string) bool {
	return kernelProbe.MatchString(block) || slices.ContainsFunc(prompt.FindAllString(block, -1), func(command string) bool {
		return strings.HasPrefix(command, "$ sudo ") && !strings.Contains(command, "--follow") && !strings.Contains(command, " -l")
	})
}

// expectLines checks that the output has the shown lines, in their order. Times and pids may differ.
func expectLines(ts *testscript.TestScript, shown, output string) {
	plain := func(line string) string { return recordStart.ReplaceAllString(strings.TrimSpace(line), "$1 ") }
	lines := strings.Split(output, "\n")
	for want := range strings.Lines(shown) {
		if want = plain(want); want == "" || want == "…" {
			continue
		}
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(want), "…", ".*") + "$")
		at := slices.IndexFunc(lines, func(line string) bool { return pattern.MatchString(plain(line)) })
		if at < 0 {
			ts.Fatalf("the output lacks the line %#q", want)
		}
		lines = lines[at+1:]
	}
}
