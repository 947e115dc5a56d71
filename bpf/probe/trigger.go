package probe

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/lazy"
)

// Trigger says when a probe fires that is not on a place in code.
type Trigger struct {
	// Period is the time between two firings of an interval or profile probe.
	Period time.Duration
	// Signal is the signal of a self probe.
	Signal syscall.Signal
	// Count is how many software or hardware events make one firing; 0 is the event's default.
	Count uint64
	// Length and Access are the bytes that a watchpoint covers, and what it waits for.
	Length uint64
	Access Access
}

// Access is a set of ways to touch memory, with the kernel's values.
type Access uint32

// The members of an Access.
const (
	Read Access = 1 << iota
	Write
	Execute
)

// Counter is an event that the kernel or the CPU counts.
type Counter struct {
	Name, Alias  string
	Config       uint64
	DefaultCount uint64
}

// Counters lists the events of the kind Software or Hardware.
func Counters(kind Kind) []Counter {
	if kind == Hardware {
		return []Counter{
			{"backend-stalls", "", unix.PERF_COUNT_HW_STALLED_CYCLES_BACKEND, 1e6},
			{"branch-instructions", "branches", unix.PERF_COUNT_HW_BRANCH_INSTRUCTIONS, 1e5},
			{"branch-misses", "", unix.PERF_COUNT_HW_BRANCH_MISSES, 1e5},
			{"bus-cycles", "", unix.PERF_COUNT_HW_BUS_CYCLES, 1e5},
			{"cache-misses", "", unix.PERF_COUNT_HW_CACHE_MISSES, 1e6},
			{"cache-references", "", unix.PERF_COUNT_HW_CACHE_REFERENCES, 1e6},
			{"cpu-cycles", "cycles", unix.PERF_COUNT_HW_CPU_CYCLES, 1e6},
			{"frontend-stalls", "", unix.PERF_COUNT_HW_STALLED_CYCLES_FRONTEND, 1e6},
			{"instructions", "", unix.PERF_COUNT_HW_INSTRUCTIONS, 1e6},
			{"ref-cycles", "", unix.PERF_COUNT_HW_REF_CPU_CYCLES, 1e6},
		}
	}
	return []Counter{
		{"alignment-faults", "", unix.PERF_COUNT_SW_ALIGNMENT_FAULTS, 1},
		{"bpf-output", "", unix.PERF_COUNT_SW_BPF_OUTPUT, 1},
		{"context-switches", "cs", unix.PERF_COUNT_SW_CONTEXT_SWITCHES, 1000},
		{"cpu-clock", "cpu", unix.PERF_COUNT_SW_CPU_CLOCK, 1e6},
		{"cpu-migrations", "", unix.PERF_COUNT_SW_CPU_MIGRATIONS, 1},
		{"dummy", "", unix.PERF_COUNT_SW_DUMMY, 1},
		{"emulation-faults", "", unix.PERF_COUNT_SW_EMULATION_FAULTS, 1},
		{"major-faults", "", unix.PERF_COUNT_SW_PAGE_FAULTS_MAJ, 1},
		{"minor-faults", "", unix.PERF_COUNT_SW_PAGE_FAULTS_MIN, 100},
		{"page-faults", "faults", unix.PERF_COUNT_SW_PAGE_FAULTS, 100},
		{"task-clock", "", unix.PERF_COUNT_SW_TASK_CLOCK, 1e6},
	}
}

func parseCounter(p *parser, parts []string) (err error) {
	if len(parts) == 0 || len(parts) > 2 || parts[0] == "" {
		return errForm
	}
	p.Name = unquote(parts[0])
	var names []string
	for _, counter := range Counters(p.Kind) {
		names = append(names, counter.Name)
		if counter.Alias != "" {
			names = append(names, counter.Alias)
		}
	}
	if !IsGlob(p.Name) && !slices.Contains(names, p.Name) {
		return unknown(string(p.Kind)+" event", p.Name, names)
	}
	if len(parts) == 2 && parts[1] != "" && parts[1] != "*" {
		if p.Count, err = parseNumber(parts[1]); err == nil && (p.Count == 0 || p.Count > math.MaxInt64) {
			err = errors.New("the count of events must be from 1 to 2^63-1")
		}
	}
	return err
}

var timeUnits = map[string]time.Duration{
	"": time.Nanosecond, "ns": time.Nanosecond, "us": time.Microsecond, "ms": time.Millisecond,
	"s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour,
}

func parseTimer(p *parser, parts []string) error {
	var number, unitName string
	switch len(parts) {
	case 1:
		number = strings.TrimRight(parts[0], "numshdz")
		unitName = parts[0][len(number):]
	case 2:
		unitName, number = parts[0], parts[1]
	}
	if number == "" {
		return errForm
	}
	unit, known := timeUnits[unitName]
	if !known && unitName != "hz" {
		return fmt.Errorf("%q is no unit of time; there are: hz, ns, us, ms, s, m, h, d", unitName)
	}
	n, err := parseNumber(number)
	switch {
	case err != nil:
		return err
	case n == 0:
		return errors.New("a timer's period or rate must be more than 0")
	case !known && n <= uint64(time.Second):
		p.Period = time.Second / time.Duration(n)
	case known && n <= uint64(math.MaxInt64/unit):
		p.Period = time.Duration(n) * unit
	default:
		return fmt.Errorf("%s%s is out of a timer's range", number, unitName)
	}
	if p.Period < time.Microsecond {
		return errors.New("a timer's period must be at least 1 µs; a number without a unit counts nanoseconds")
	}
	return nil
}

func parseSelf(p *parser, parts []string) error {
	if len(parts) != 2 || parts[0] != "signal" {
		return errForm
	}
	p.Name = "SIG" + strings.TrimPrefix(strings.ToUpper(parts[1]), "SIG")
	p.Signal = unix.SignalNum(p.Name)
	if !slices.Contains([]syscall.Signal{unix.SIGUSR1, unix.SIGUSR2, unix.SIGHUP}, p.Signal) {
		return fmt.Errorf("a self probe takes SIGUSR1, SIGUSR2 or SIGHUP, not %q", parts[1])
	}
	return nil
}

// IsWatchable reports whether a watchpoint can cover so many bytes.
func IsWatchable(length uint64) bool { return slices.Contains([]uint64{1, 2, 4, 8}, length) }

var variablePath = lazy.Regexp(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$`)

// parseWatchpoint leaves Length 0 for a variable that is to be watched whole.
func parseWatchpoint(p *parser, parts []string) (err error) {
	isNamed := len(parts) > 0 && variablePath().MatchString(parts[0])
	switch {
	case len(parts) != 3 && (len(parts) != 2 || !isNamed):
		return errForm
	case strings.Contains(parts[0], "+arg"):
		return errors.New("a watchpoint on a function's argument is not supported: give an address")
	case isNamed:
		p.Name = parts[0]
	default:
		if p.Address, err = parseNumber(parts[0]); err != nil {
			return err
		}
	}
	if len(parts) == 3 {
		if p.Length, err = parseNumber(parts[1]); err != nil {
			return err
		}
		if !IsWatchable(p.Length) {
			return fmt.Errorf("a watchpoint covers 1, 2, 4 or 8 bytes, not %d", p.Length)
		}
	}
	mode := parts[len(parts)-1]
	p.Access = map[string]Access{"r": Read, "w": Write, "rw": Read | Write, "wr": Read | Write, "x": Execute}[mode]
	if p.Access == 0 {
		return fmt.Errorf("a watchpoint's mode is r, w, rw or x, not %q", mode)
	}
	return nil
}
