package stack

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

func ownResolver(t *testing.T) *Resolver {
	t.Helper()
	r, err := Open(Options{Mode: "fp"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

// ownStack returns a user stack of this process, whose frames are in one function.
func ownStack(frames int, end object.StackEnd) []byte {
	words := []uint64{proc.Now(), uint64(object.NewStackInfo(uint32(os.Getpid()), object.DefaultFrames, false, end)), 0}
	for i := range frames {
		words = append(words, uint64(reflect.ValueOf(ownResolver).Pointer())+uint64(i))
	}
	data, _ := binary.Append(nil, binary.NativeEndian, words)
	return data
}

func TestFillStackLeavesNothingOfTheLast(t *testing.T) {
	r, random := ownResolver(t), rand.New(rand.NewPCG(1, 2))
	ends := []object.StackEnd{object.EndUntold, object.EndOutermost, object.EndNoRule, object.EndNotCode, object.EndRunning}
	var room event.Stack
	for range 500 {
		data, tag := ownStack(random.IntN(8), ends[random.IntN(len(ends))]), typetag.Ustack
		if random.IntN(4) == 0 {
			tag = typetag.Kstack
		}
		want := r.Stack(tag, data)
		r.FillStack(&room, tag, data)
		if room.Source != want.Source || room.Truncated != want.Truncated || !slices.Equal(room.Frames, want.Frames) {
			t.Fatalf("got %+v, want %+v", room, *want)
		}
	}
}

func TestFillStackMakesNoGarbage(t *testing.T) {
	r, data := ownResolver(t), ownStack(20, object.EndOutermost)
	var room event.Stack
	if n := testing.AllocsPerRun(100, func() { r.FillStack(&room, typetag.Ustack, data) }); n > 0 {
		t.Errorf("naming a stack takes %v allocations", n)
	}
}
