package trace

import (
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/host"
)

type names struct {
	host.Names
	lost atomic.Uint64
}

func (t *Tracer) openNames(*ebpf.CollectionSpec) (*names, error) {
	_ = t.probes.stackUse()
	return &names{}, nil
}
func (n *names) poll()                                    {}
func (n *names) takeMessages() []*event.Message           { return nil }
func (n *names) Stack(object.Mark, []byte) *event.Stack   { return &event.Stack{} }
func (n *names) Branches([]byte) []event.Branch           { return nil }
func (n *names) UserSymbol([]byte) event.Frame            { return event.Frame{} }
func (n *names) Symbol(_ uint32, a, _ uint64) event.Frame { return event.Frame{Address: a} }
