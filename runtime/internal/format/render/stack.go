package render

import (
	"fmt"
	"path"
	"strconv"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
)

const frameIndent = "        "

// The stack modes other than the usual one.
const (
	modePerf    = "perf"
	modeRaw     = "raw"
	modeBuildID = "build_id"
)

// appendStack appends a stack as bpftrace shows it: a newline, and then a line for each frame.
func (p *Printer) appendStack(dst []byte, v decode.Value) []byte {
	stack := p.scope.StackIn(&p.stack, v)
	if len(stack.Frames) == 0 {
		return dst
	}
	indent := frameIndent
	switch v.Type.Mode {
	case modePerf:
		indent = "\t"
	case modeRaw, modeBuildID:
		indent = ""
	}
	return p.appendFrames(append(dst, '\n'), stack, v.Type.Mode, indent)
}

func (p *Printer) appendFrames(dst []byte, stack *event.Stack, mode, indent string) []byte {
	bare := mode == modeRaw || mode == modeBuildID
	for i := range stack.Frames {
		frame := &stack.Frames[i]
		if frame.Inlined && bare {
			continue
		}
		dst = append(dst, indent...)
		switch {
		case frame.Marker != "":
			dst = appendTraced(p, dst, frame.Marker)
		case mode == modeBuildID && frame.BuildID != "":
			dst = appendHex(append(appendTraced(p, dst, frame.BuildID), ' '), frame.FileOffset)
		case bare:
			dst = strconv.AppendUint(dst, frame.Address, 16)
		case mode == modePerf:
			dst = p.appendLocation(append(strconv.AppendUint(dst, frame.Address, 16), ' '), frame)
			if !frame.Kernel {
				dst = p.appendObject(dst, frame)
			}
		default:
			dst = p.appendSourceLine(p.appendLocation(dst, frame), frame)
		}
		if frame.Guessed {
			dst = append(dst, " [guessed]"...)
		}
		dst = append(dst, '\n')
	}
	return dst
}

// appendLocation appends "symbol+offset", or the address where there is no symbol.
func (p *Printer) appendLocation(dst []byte, frame *event.Frame) []byte {
	switch {
	case frame.Symbol == "":
		return appendHex(dst, frame.Address)
	case frame.Inlined:
		return appendTraced(p, append(dst, "[inlined] "...), frame.Symbol)
	case frame.Address == 0 && frame.Language != "":
		return appendTraced(p, dst, frame.Symbol)
	}
	return strconv.AppendUint(append(appendTraced(p, dst, frame.Symbol), '+'), frame.Offset, 10)
}

func (p *Printer) appendObject(dst []byte, frame *event.Frame) []byte {
	if frame.Object == "" {
		return append(dst, " ([unknown])"...)
	}
	return append(appendTraced(p, append(dst, " ("...), frame.Object), ')')
}

func (p *Printer) appendSourceLine(dst []byte, frame *event.Frame) []byte {
	if frame.File == "" {
		return dst
	}
	dst = appendTraced(p, append(dst, '@'), frame.File)
	if frame.Line == 0 && frame.Language != "" {
		return dst
	}
	return strconv.AppendInt(append(dst, ':'), int64(frame.Line), 10)
}

// FrameText returns a frame as a report shows it, such as transfer@bank.c:6. It is safe to print.
func FrameText(frame *event.Frame) string {
	var text string
	switch {
	case frame.Marker != "":
		text = frame.Marker
	case frame.Symbol != "":
		text = frame.Symbol
	case frame.Object != "" && frame.FileOffset != 0:
		text = fmt.Sprintf("%s+%#x", path.Base(frame.Object), frame.FileOffset)
	default:
		text = fmt.Sprintf("%#x", frame.Address)
	}
	if frame.File != "" {
		text += "@" + path.Base(frame.File)
	}
	if frame.File != "" && frame.Line != 0 {
		text += fmt.Sprintf(":%d", frame.Line)
	}
	if frame.Guessed {
		text += " [guessed]"
	}
	return Printable(text)
}

func (p *Printer) appendBranches(dst []byte, v decode.Value, indent string) []byte {
	branches := p.scope.Branches(v)
	for i := range branches {
		from, to := &branches[i].From, &branches[i].To
		dst = p.appendSourceLine(p.appendLocation(append(dst, indent...), from), from)
		dst = p.appendSourceLine(p.appendLocation(append(dst, " → "...), to), to)
		dst = append(dst, '\n')
	}
	return dst
}

// withoutEnding returns a stack's frames, for where it is said in another way that they are not all.
func withoutEnding(stack *event.Stack) []event.Frame {
	if last := len(stack.Frames) - 1; last >= 0 && stack.Frames[last].Marker == event.MarkerIncomplete {
		return stack.Frames[:last]
	}
	return stack.Frames
}

func (p *Printer) appendStackJSON(dst []byte, v decode.Value) []byte {
	return AppendStackJSON(dst, p.scope.StackIn(&p.stack, v))
}

// AppendStackJSON appends a stack as out gives it.
func AppendStackJSON(dst []byte, stack *event.Stack) []byte {
	dst = AppendJSONString(append(dst, `{"source":`...), stack.Source)
	dst = strconv.AppendBool(append(dst, `,"truncated":`...), stack.Truncated)
	dst = strconv.AppendBool(append(dst, `,"complete":`...), stack.Complete())
	dst = append(dst, `,"frames":[`...)
	frames := withoutEnding(stack)
	for i := range frames {
		dst = AppendFrameJSON(appendAfterFirst(dst, i, ","), &frames[i])
	}
	return append(dst, "]}"...)
}

func (p *Printer) appendBranchesJSON(dst []byte, v decode.Value) []byte {
	branches := p.scope.Branches(v)
	dst = append(dst, '[')
	for i := range branches {
		dst = AppendFrameJSON(append(appendAfterFirst(dst, i, ","), `{"from":`...), &branches[i].From)
		dst = append(AppendFrameJSON(append(dst, `,"to":`...), &branches[i].To), '}')
	}
	return append(dst, ']')
}

// AppendFrameJSON appends one frame of that.
func AppendFrameJSON(dst []byte, frame *event.Frame) []byte {
	dst = appendAddressJSON(append(dst, `{"addr":`...), frame.Address)
	dst = AppendJSONString(append(dst, `,"symbol":`...), frame.Symbol)
	dst = strconv.AppendUint(append(dst, `,"offset":`...), frame.Offset, 10)
	dst = AppendJSONString(append(dst, `,"object":`...), frame.Object)
	if frame.File != "" {
		dst = AppendJSONString(append(dst, `,"file":`...), frame.File)
		dst = strconv.AppendInt(append(dst, `,"line":`...), int64(frame.Line), 10)
	}
	if frame.Language != "" {
		dst = AppendJSONString(append(dst, `,"language":`...), frame.Language)
	}
	if frame.Inlined {
		dst = append(dst, `,"inlined":true`...)
	}
	if frame.Guessed {
		dst = append(dst, `,"guessed":true`...)
	}
	if frame.Marker != "" {
		dst = AppendJSONString(append(dst, `,"marker":`...), frame.Marker)
	}
	return append(dst, '}')
}
