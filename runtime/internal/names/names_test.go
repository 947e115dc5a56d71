package names

import (
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack"
)

// Unguarded, the first lookups write the same maps at once, which ends the process.
func TestLookupsFromManyGoroutines(t *testing.T) {
	live, err := Open(stack.Options{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer live.Close()
	code := uint64(reflect.ValueOf(TestLookupsFromManyGoroutines).Pointer())
	var lookups sync.WaitGroup
	for range 8 {
		lookups.Go(func() {
			for i := range uint32(200) {
				live.Name(typetag.Username, uint64(1<<30+i), "")
				live.Name(typetag.Cgroup, uint64(i), "*")
				live.Prune(0)
				if user, frame := live.Name(typetag.Username, 0, ""), live.Symbol(uint32(os.Getpid()), code, proc.Now()); user != "root" || !strings.HasSuffix(frame.Symbol, t.Name()) {
					t.Errorf("got %q and %q", user, frame.Symbol)
					return
				}
			}
		})
	}
	lookups.Wait()
}
