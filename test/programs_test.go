package test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The drawn programs mix loops, strings, stacks, maps and out, within the stated limits. Linux 6.1 has the strictest verifier.
const (
	programsVariable = "KTRACE_PROGRAMS"
	programParts     = 10
	programsInPart   = 30
	programsInSample = 4
)

// TestPrograms loads all of them, for make programs.
func TestPrograms(t *testing.T) {
	if os.Getenv(programsVariable) == "" {
		t.Skip("it takes many minutes; make programs runs it, and TestGuest a sample")
	}
	self, err := os.Executable()
	must(t, err)
	machine := &lazyGuest{kernel: "6.1"}
	defer machine.close()
	for part := range programParts {
		t.Run(fmt.Sprint(part), func(t *testing.T) {
			machine.runTests(t, self, ".", "^TestKernelPrograms$", fmt.Sprintf("%s=%d", partVariable, part))
		})
	}
}

func TestKernelPrograms(t *testing.T) {
	if !inGuest() {
		t.Skip("it is about the guests' verifiers, so TestGuest runs it")
	}
	from, count := 0, programsInSample
	if _, err := fmt.Sscan(os.Getenv(partVariable), &from); err == nil {
		from, count = from*programsInPart, programsInPart
	}
	for seed := from; seed < from+count; seed++ {
		script := (&drawing{Rand: rand.New(rand.NewPCG(16, uint64(seed)))}).program()
		if output, err := exec.Command(filepath.Join(binDir(t), "ktrace"), "--dry-run", "-e", script).CombinedOutput(); err != nil {
			t.Errorf("seed %d: %v\n%s\n%s", seed, err, output, script)
		}
	}
}

type drawing struct {
	*rand.Rand
	names int
}

func (d *drawing) one(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d *drawing) program() string {
	probe := d.one("tracepoint:syscalls:sys_enter_getppid", "kprobe:vfs_statfs", "profile:hz:1", "uprobe:libc:getppid", "uretprobe:libc:getppid")
	return "config = { max_map_keys = 64 } let @recent = lruhash(64);\n" + `begin { @number[0] = 0; @text[0] = "a"; @recent[0] = 0 }` + "\n" +
		probe + " { $n = nsecs; $s = str($n);\n" + d.block(2+d.IntN(10), 0) + "}"
}

func (d *drawing) number() string {
	return d.one("$n", "cpu", "@number[$n]", "@recent[$n]", "strlen($s)", "len(@number)", "strcontains($s, comm)", "($s == @text[cpu])", "$n / cpu")
}

func (d *drawing) text() string {
	return d.one("$s", "comm", "str($n)", "str($n, 20)", "@text[$n]", "strerror($n)")
}

func (d *drawing) stack() string { return d.one("ustack", "kstack", "ustack(3)", "usym($n)") }

func (d *drawing) block(statements, loops int) string {
	var text strings.Builder
	for range statements {
		text.WriteString(d.statement(loops) + "\n")
	}
	return text.String()
}

func (d *drawing) statement(loops int) string {
	const maxNested, maxStatements = 4, 40
	d.names++
	name, inner := d.names, 1+d.IntN(2)
	switch kind := d.IntN(10); {
	case d.names > maxStatements || kind >= 5:
	case kind == 0:
		return fmt.Sprintf("if (%s) { %s } else { %s }", d.number(), d.block(inner, loops), d.block(1, loops))
	case loops < maxNested:
		head := d.one("for ($i%d : 0..cpu)", "for ($i%d : 0..3)", "for ($pair%d : @number)", "for ($pair%d : @text)", "while ($n > %d)")
		return fmt.Sprintf(head+" { %s }", name, d.block(inner, loops+1))
	}
	return d.one(
		fmt.Sprintf("$n = (uint64)%s;", d.number()),
		fmt.Sprintf("$s = %s;", d.text()),
		fmt.Sprintf("@number[$n] %s (uint64)%s;", d.one("=", "+="), d.number()),
		fmt.Sprintf("@text[$n] = %s;", d.text()),
		fmt.Sprintf("$_ = delete(%s, $n);", d.one("@number", "@text")),
		"@recent[$n]++;",
		fmt.Sprintf("@m%d[%s, %s] = %s;", name, d.text(), d.stack(), d.one("count()", "hist($n)", "max($n)", "avg($n)")),
		fmt.Sprintf("@m%d[%s] = count(); $_ = delete(@m%[1]d, %[2]s);", name, d.stack()),
		fmt.Sprintf(`printf("%%s %%s %%ld\n", %s, %s, %s);`, d.text(), d.stack(), d.number()),
		fmt.Sprintf("out(a = %s, b = %s, c = curtask.mm.exe_file);", d.text(), d.stack()),
		fmt.Sprintf("if (%s == 7) { return; }", d.number()),
	)
}
