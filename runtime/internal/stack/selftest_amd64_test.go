package stack

import (
	"os"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
)

func TestSelfTestWantsItsCallsInOrder(t *testing.T) {
	chain := []uintptr{0x105, 0x205, 0x305}
	for _, test := range []struct {
		from  []uint64
		valid uint64
		pass  bool
	}{
		{[]uint64{0x900, 0x100, 0x200, 0x300}, 4, true},
		{[]uint64{0x900, 0x100, 0x200, 0x300}, 3, false}, // the last is stale
		{[]uint64{0x100, 0x900, 0x200, 0x300}, 4, false},
		{[]uint64{0x300, 0x200, 0x100}, 3, false},
	} {
		taken := snapshot{Valid: test.valid}
		for i, from := range test.from {
			taken.Records[i].From = from
		}
		if err := taken.check(object.LBRCallStack, chain); (err == nil) != test.pass {
			t.Errorf("%d of %x: got %v", test.valid, test.from, err)
		}
	}
}

// The self-test must know the calls that it really makes.
func TestKernelSelfTestKnowsItsChain(t *testing.T) {
	needRoot(t)
	c := must(newSnapshotProbe(nil))(t)
	defer c.close()
	if errno := c.outer(); errno != 0 {
		t.Fatal(errno)
	}
	resolver := must(Open(Options{}))(t)
	defer resolver.Close()
	for i, want := range []string{".middle", ".outer", t.Name()} {
		from := uint64(c.chain[i]) - 5
		memory := resolver.processes.Memory(uint32(os.Getpid()), proc.Now(), from)
		name := resolver.Symbol(uint32(os.Getpid()), from, proc.Now()).Symbol
		callee := uint64(reflect.ValueOf([]func(*snapshotProbe) syscall.Errno{(*snapshotProbe).inner, (*snapshotProbe).middle, (*snapshotProbe).outer}[i]).Pointer())
		if after, _, ok := memory.Call(from, callee); !ok || after != from+5 || !strings.HasSuffix(name, want) {
			t.Errorf("call %d is at %#x in %q: it is a call of the next function: %v", i, from, name, ok)
		}
	}
}
