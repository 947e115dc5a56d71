package python

import (
	"errors"
	"fmt"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// Layout is struct kt_python_layout: where the probes find what they read in one build.
type Layout struct {
	// Runtime is where _PyRuntime would be in the file, if all of that lay as the evaluation loop's segment does.
	Runtime uint64
	// In _PyRuntimeState and PyInterpreterState.
	FirstInterpreter, NextInterpreter, FirstThread uint16
	// In PyThreadState and, where that leads to the frame through one, in _PyCFrame.
	ThreadID, ThreadFrame, CFrameFrame uint16
	// In a frame. C has called one whose byte at Entry is LeastEntry or more. With shims, such a frame only stands for the call.
	Previous, Code, Instruction, Entry uint16
	// In a code object. Instructions is 0 where a frame holds the number of its instruction, and no pointer.
	FirstLine    uint16
	Parts        [parts]uint16
	Instructions uint16
	// In a string or in bytes, and then in a compact string.
	Length, ASCIIData, UnicodeData uint16
	// In a code object and a frame, where threads have their own copies of instructions.
	Copies, CopyIndex uint16

	// StateShift is where a string's bits are, beyond where a build with the GIL has them.
	StateShift uint8
	HasCFrame  bool
	LeastEntry uint8
	HasShims   bool
	// HasBase is set where a thread's list ends in a shim that stands for no call.
	HasBase bool
}

// The parts of a function.
const (
	partName = iota
	partFile
	partLines
	parts
)

const oldestMinor, newestMinor = 9, 15

// layouts holds the facts of each 64-bit Python 3, by minor version. They do not change within one. From 3.13 on a build states its own.
var layouts = map[int]Layout{
	9: {
		FirstInterpreter: 32, FirstThread: 8, ThreadID: 176, ThreadFrame: 24, Previous: 24, Code: 32, Instruction: 104,
		FirstLine: 40, Parts: [parts]uint16{112, 104, 120}, ASCIIData: 48, UnicodeData: 72,
	},
	10: {
		FirstInterpreter: 32, FirstThread: 8, ThreadID: 176, ThreadFrame: 24, Previous: 24, Code: 32, Instruction: 96,
		FirstLine: 40, Parts: [parts]uint16{112, 104, 120}, ASCIIData: 48, UnicodeData: 72,
	},
	11: {
		FirstInterpreter: 40, FirstThread: 16, ThreadID: 152, ThreadFrame: 56, HasCFrame: true, CFrameFrame: 8,
		Previous: 48, Code: 32, Instruction: 56, Entry: 68, LeastEntry: 1,
		FirstLine: 72, Parts: [parts]uint16{128, 112, 136}, Instructions: 184, ASCIIData: 48, UnicodeData: 72,
	},
	12: {
		FirstInterpreter: 40, FirstThread: 72, ThreadID: 136, ThreadFrame: 56, HasCFrame: true,
		Previous: 8, Instruction: 56, Entry: 70, LeastEntry: 3, HasShims: true,
		FirstLine: 68, Parts: [parts]uint16{128, 112, 136}, Instructions: 192, ASCIIData: 40, UnicodeData: 56,
	},
}

const evalLoop = "_PyEval_EvalFrameDefault"

// build is one interpreter's file.
type build struct {
	Layout
	objects  objectLayout
	minor    int
	fileSize uint64
	// code is the segment of the evaluation loop, and loop that function with its cold part.
	code interp.Span
	loop [2]interp.Span
	// unknown says what the build is, if its frames cannot be read. The rest is then empty.
	unknown string
}

func describe(file *elffile.File, symbols exports) (b build, err error) {
	if b.minor, err = minorVersion(file, symbols); err != nil {
		return b, err
	}
	b.Layout = layouts[b.minor]
	hot, state := symbols[evalLoop], symbols["_PyRuntime"].Start
	code, shift := interp.CodeAround(file, hot.Start)
	b.Length = 16
	switch {
	case state == 0 || code.End == 0:
		return b, fmt.Errorf("an unusual build of Python 3.%d", b.minor)
	case b.minor < 13 && symbols.has("PyModule_Create2TraceRefs"): // each object has two more words
		return b, fmt.Errorf("a build of Python 3.%d that traces references", b.minor)
	case b.minor >= 13:
		if err := b.readDebugOffsets(file.Read(state, uint64(debugTables[b.minor].size))); err != nil {
			return b, err
		}
	}
	b.code, b.Runtime, b.fileSize = code, state-shift, file.Size()
	for i, part := range []elffile.Symbol{hot, file.ColdPart(hot)} {
		if part.Size > 0 {
			b.loop[i].Start, b.loop[i].End = part.Start-shift, part.Start+part.Size-shift
		}
	}
	return b, nil
}

type exports map[string]elffile.Symbol

func (e exports) has(name string) bool { return e[name].Name != "" }

// minorVersion goes by Py_Version and, before 3.11 had that, by functions that each version added.
func minorVersion(file *elffile.File, symbols exports) (int, error) {
	const candidate = 0xc // from then on a version's layout is fixed
	constant, found := symbols["Py_Version"]
	switch version := file.Read(constant.Start, 4); {
	case found && len(version) == 4:
		major, minor := int(version[3]), int(version[2])
		if major != 3 || minor < oldestMinor || minor > newestMinor {
			return 0, fmt.Errorf("version %d.%d", major, minor)
		}
		if version[0]>>4 < candidate {
			return 0, fmt.Errorf("an alpha or beta of Python 3.%d", minor)
		}
		return minor, nil
	case found || symbols.has("PyFrame_GetLasti"):
		return 0, errors.New("a build that does not tell its version")
	case symbols.has("Py_NewRef"):
		return 10, nil
	case symbols.has("PyFrame_GetCode"):
		return 9, nil
	}
	return 0, fmt.Errorf("a version before 3.%d", oldestMinor)
}
