package trace

import (
	"slices"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/host"
	"github.com/ktrace/ktrace/runtime/internal/stack"
)

// names is the event.Names of a live run.
type names struct {
	host.Names
	*stack.Resolver

	tracer *Tracer
	// delivered is the time up to which the rounds before this one have passed on their records.
	delivered uint64
	// arrivals counts the CPUs that have come online.
	arrivals uint64

	mu       sync.Mutex
	messages []*event.Message
}

func (t *Tracer) openNames(spec *ebpf.CollectionSpec) (_ *names, err error) {
	n := &names{tracer: t}
	options := stack.Options{
		Use: t.probes.stackUse() | t.functionPointerUse(), Mode: t.options.Stacks,
		Vmlinux: t.options.Vmlinux, DebugDirs: t.options.DebugDirs, Demangle: t.config.Demangle, DebugInfo: t.config.ShowDebugInfo,
		Kernel: t.finder.Kernel(), Warn: n.warn, Log: t.options.Log,
	}
	if t.options.Follow || t.options.PID != 0 || t.child != nil && t.namesOnlyCommand() {
		options.PID = t.target
	}
	if n.Resolver, err = stack.Open(spec, options); err != nil {
		return nil, err
	}
	t.onClose(n.Resolver)
	t.probes.plan.BranchSample = n.BranchSample()
	if t.options.Warn != nil {
		for _, message := range n.takeMessages() {
			t.options.warn(&diag.Message{Text: message.Text})
		}
	}
	return n, nil
}

// namesOnlyCommand reports whether the -c command is the only process whose addresses are captured.
func (t *Tracer) namesOnlyCommand() bool {
	elsewhere := func(p *object.Program) bool {
		return p.Stacks&(object.UsesUserAddresses|object.UsesBranches) != 0 && p.Stacks&object.OnlyInCommand == 0
	}
	return t.functionPointerUse() == 0 && !slices.ContainsFunc(t.probes.sites, func(s *site) bool { return slices.ContainsFunc(s.Programs, elsewhere) })
}

// functionPointerUse tells whether a program's own function pointers are
// captured, which only the types of its sites show. The kernel's can be looked up at any time.
func (t *Tracer) functionPointerUse() object.StackUse {
	for number, records := range t.schemas.bySite {
		symbolic := func(r *boundRecord) bool { return r != nil && r.schema.Plan.Root.Symbolic }
		if t.probes.sites[number].Kind.Traits().User && slices.ContainsFunc(records, symbolic) {
			return object.UsesUserAddresses
		}
	}
	return 0
}

// Programs describes the BPF programs that have been seen in the kernel so far,
// oldest first. Each call looks for new ones. It may be called from any goroutine.
func (t *Tracer) Programs() []*event.Program { return t.names.Programs() }

func (n *names) warn(text string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.messages = append(n.messages, &event.Message{Level: event.Warning, Text: text})
}

// takeMessages returns the warnings since the last call.
func (n *names) takeMessages() []*event.Message {
	n.mu.Lock()
	defer n.mu.Unlock()
	messages := n.messages
	n.messages = nil
	return messages
}

// poll comes before each round of records.
func (n *names) poll() {
	if arrivals := n.tracer.reader.Arrivals(); arrivals != n.arrivals {
		n.arrivals = arrivals
		if err := n.Reopen(); err != nil {
			n.warn("addresses may lack names from now on: " + err.Error())
		}
	}
	n.Poll()
	n.Tidy(n.delivered, n.visitHeld)
	n.delivered = n.tracer.reader.Horizon()
}

// visitHeld visits the user stacks and symbols that the script's maps hold.
func (n *names) visitHeld(visit func(blob []byte)) error {
	held := func(v decode.Value) {
		if v.Type.Kind == decode.Usym || v.Type.Mark == object.MarkUstack {
			visit(v.Bytes().Data)
		}
	}
	for index, schema := range n.tracer.schemas.maps {
		if !schema.Key.Root.Symbolic && !schema.Value.Root.Symbolic {
			continue
		}
		err := n.tracer.store.Visit(index, func(entry event.Entry) {
			schema.Key.Value(entry.Key).Walk(held)
			schema.Value.Value(entry.Value).Walk(held)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
