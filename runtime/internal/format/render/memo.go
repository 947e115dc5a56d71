package render

import (
	"time"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/event"
)

// Records come in runs that share a second, a thread and their flags. These keep
// the text of what was printed last.

// secondMemo is the text of one second.
type secondMemo struct {
	start  int64 // Unix time in ns
	layout string
	text   []byte
}

// append appends a Unix time in ns to the second, in a layout that ends with a point, and returns the ns that are left.
func (m *secondMemo) append(dst []byte, ns int64, zone *time.Location, layout string) ([]byte, uint64) {
	if uint64(ns-m.start) >= 1e9 || len(layout) != len(m.layout) {
		t := time.Unix(0, ns)
		m.start, m.layout, m.text = ns-int64(t.Nanosecond()), layout, t.In(zone).AppendFormat(m.text[:0], layout)
	}
	return append(dst, m.text...), uint64(ns - m.start)
}

// thread is the part of a record's header that names its process and thread.
type thread [wire.HeaderSize - wire.HeaderPID]byte

// threadMemo is the text that names a thread and a probe.
type threadMemo struct {
	thread thread
	// interrupted is set if the text names an interrupt, which is never used again.
	interrupted bool
	text        []byte
}

// holds reports whether the text is that of the record's thread. If not, the caller has to set it.
func (m *threadMemo) holds(r *event.Record) bool {
	now := (*thread)(r.Data[wire.HeaderPID:])
	interrupted := r.Context() != event.InTask
	if m.text != nil && *now == m.thread && !interrupted && !m.interrupted {
		return true
	}
	m.thread, m.interrupted = *now, interrupted
	return false
}

// styledMemo is the text of one integer that has a style.
type styledMemo struct {
	t     *decode.Type
	value uint64
	text  []byte
}

const styledMemoBits = 6

func (m *styledMemo) holds(t *decode.Type, value uint64) bool { return m.t == t && m.value == value }

func (p *Printer) styledMemo(t *decode.Type, value uint64) *styledMemo {
	const golden = 0x9e3779b97f4a7c15
	if t.Style != nil {
		value += uint64(t.Style.Key)
	}
	return &p.styled[value*golden>>(64-styledMemoBits)]
}

func (p *Printer) appendStyled(dst []byte, v decode.Value) []byte {
	if brief := v.Type.Style.Brief; brief != nil && p.budget > 0 {
		text, _ := brief.Append(dst, v)
		return p.paint(text, len(dst), colorSymbol)
	}
	value := v.Uint()
	memo := p.styledMemo(v.Type, value)
	if !memo.holds(v.Type, value) {
		text, named := v.Type.Style.Append(memo.text[:0], v)
		if named && text[0] == '-' {
			text = p.paint(text, 0, colorTrouble)
		} else if named {
			text = p.paint(text, 0, colorSymbol)
		}
		*memo = styledMemo{v.Type, value, text}
	}
	return append(dst, memo.text...)
}
