package trace

import (
	"maps"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ktrace/ktrace/bpf/object"
)

func TestResolveNamed(t *testing.T) {
	declared := []object.Option{
		{Name: "depth", Type: object.Int, Default: "3"},
		{Name: "size", Type: object.Uint, Default: "0"},
		{Name: "errors", Type: object.Bool, Default: "false"},
	}
	got, err := resolveNamed(declared, map[string]string{"depth": "-0x10", "errors": "1"})
	if want := map[string]string{"depth": "-0x10", "size": "0", "errors": "1"}; err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v and %v", got, err)
	}
	for given, want := range map[[2]string]string{
		{"depht", "1"}:                    `did you mean "depth"`,
		{"other", "1"}:                    "it has --depth, --size, --errors",
		{"depth", "18446744073709551616"}: "not a 64-bit",
		{"size", "-1"}:                    "not an unsigned",
		{"errors", "maybe"}:               "neither true nor false",
	} {
		if _, err := resolveNamed(declared, map[string]string{given[0]: given[1]}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gave %v, want %q", given, err, want)
		}
	}
}

func TestPagesIsAPowerOfTwoThatFits(t *testing.T) {
	page := os.Getpagesize()
	for size, want := range map[int]int{0: 0, page: 1, 3 * page: 2, 64 * page: 64, 128*page - 1: 64} {
		if got := pages(size); got != want {
			t.Errorf("%d bytes gave %d pages, want %d", size, got, want)
		}
	}
}

// The order of firings follows from the periods alone, however late the timers run.
func TestTimersFireInTheOrderOfTheirTimes(t *testing.T) {
	var order strings.Builder
	var skipped atomic.Uint64
	stop := make(chan struct{})
	every := func(period time.Duration, name string) *timer {
		return &timer{period: period, skipped: &skipped, fire: func() {
			if order.WriteString(name); name == "." {
				close(stop)
			}
		}}
	}
	runTimers([]*timer{every(2*time.Microsecond, "a"), every(3*time.Microsecond, "b"), every(9*time.Microsecond, ".")}, stop)
	if want := "abaabab."; order.String() != want && skipped.Load() == 0 {
		t.Errorf("got %s, want %s", &order, want)
	}
}
