package output

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/runtime/event"
)

func callEnd(t *testing.T, kind probe.Kind, tid uint32) *event.Record {
	r := recordOf(t, object.Out, "", signed(1).as("n"))
	r.Schema.Kind, r.Schema.Probe = kind, string(kind)+":f"
	binary.NativeEndian.PutUint32(r.Data[20:], tid)
	return r
}

func TestUnfinishedCallsOfOneMomentComeInThreadOrder(t *testing.T) {
	var entries []event.Event
	var want []string
	for i := range uint32(20) {
		entries, want = append(entries, callEnd(t, probe.Kprobe, 20-i)), append(want, fmt.Sprintf("/%d ", 1+i))
	}
	got := regexp.MustCompile(`/\d+ `).FindAllString(printed(t, "calls", Options{}, entries...), -1)
	same(t, strings.Join(got, ""), strings.Join(want, ""))
}

func TestAPauseLeavesOnlyALiveCallUnfinished(t *testing.T) {
	for _, stored := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			sink, err := New("calls", &out, Options{Names: pagedNames{}, Zone: time.UTC, Stored: stored})
			must(t, err)
			must(t, sink.Write(callEnd(t, probe.Kprobe, 1)))
			time.Sleep(time.Minute) // on synctest's clock
			must(t, sink.Write(callEnd(t, probe.Kretprobe, 1)))
			must(t, sink.Close())
			if strings.Contains(out.String(), "unfinished") == stored {
				t.Errorf("with Stored %v:\n%s", stored, &out)
			}
		})
	}
}
