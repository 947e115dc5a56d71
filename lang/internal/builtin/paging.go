package builtin

import (
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// pageIn has the runtime bring in a string of up to size bytes before the probe runs, if its address is one of the probe's arguments.
func pageIn(c Call, address ir.Expr, size int) {
	if kind := c.Program().Kind; kind != probe.Uprobe && kind != probe.USDT && kind != probe.Tracepoint {
		return
	}
	switch e := address.(type) {
	case *ir.From:
		pageIn(c, e.X, size)
	case *ir.Convert:
		pageIn(c, e.X, size)
	case *ir.Call:
		arguments := []object.RelocationKind{object.RelocationArg, object.RelocationMember, object.RelocationField, object.RelocationUSDTForm}
		if len(e.Args) > 0 {
			if r, is := e.Args[0].(*ir.Relocation); is && slices.Contains(arguments, r.Kind) {
				r.Text = max(r.Text, size)
			}
		}
	}
}
