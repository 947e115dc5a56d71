package ruby

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// Layout is struct kt_ruby_layout: where the probes find what they read in one build.
type Layout struct {
	// Names is where the table of the IDs' names would be in the file, if all of that lay as the evaluation loop's segment does.
	Names uint64
	// FrameSize is that of a control frame.
	FrameSize uint16
	// In a thread. ThreadID is in its native thread instead, unless ThreadNative is 0.
	ThreadContext, ThreadNative, ThreadID uint16
	// Lines is insns_info, and Parent parent_iseq, in an instruction sequence's body.
	Lines, Parent uint16
	// HasShortStrings is set if an embedded string has its length in its flags.
	HasShortStrings bool
}

// A series is the facts of the 64-bit releases whose versions start alike.
// Patch releases have moved the members of a ractor and of the VM, so the walk reads neither.
type series struct {
	Layout
	// hidesClauses is set if Ruby's own backtraces give a rescue or ensure clause no frame.
	hidesClauses bool
}

const knownSeries = "3.1 to 4.0"

var allSeries = map[string]series{
	"3.1": {Layout: Layout{FrameSize: 64, ThreadContext: 40, ThreadID: 80, Lines: 120, Parent: 168, HasShortStrings: true}},
	"3.2": {Layout: Layout{FrameSize: 64, ThreadContext: 48, ThreadNative: 40, ThreadID: 8, Lines: 112, Parent: 160}},
	"3.3": {Layout: Layout{FrameSize: 56, ThreadContext: 48, ThreadNative: 40, ThreadID: 16, Lines: 112, Parent: 160}},
	"3.4": {Layout: Layout{FrameSize: 56, ThreadContext: 48, ThreadNative: 40, ThreadID: 16, Lines: 112, Parent: 160}, hidesClauses: true},
	"4.0": {Layout: Layout{FrameSize: 56, ThreadContext: 48, ThreadNative: 40, ThreadID: 16, Lines: 112, Parent: 168}, hidesClauses: true},
}

// What a build exports. Only those before 3.3 have loopSymbol.
const (
	versionSymbol    = "ruby_version"
	patchLevelSymbol = "ruby_patchlevel"
	evalSymbol       = "rb_iseq_eval"
	loopSymbol       = "rb_vm_exec"
	nameSymbol       = "rb_id2str"
)

// build is one interpreter's file.
type build struct {
	series
	set      instructions.Set
	fileSize uint64
	// loop is vm_exec, code its segment, and core the function in which it runs the instructions.
	code, loop, core interp.Span
	// unknown says what the build is, if its frames cannot be read. The rest is then empty.
	unknown string
}

func describe(file *elffile.File, exports map[string]elffile.Symbol) (b build, err error) {
	const maxVersion, unreleased = 16, -1
	text, _, _ := bytes.Cut(file.Read(exports[versionSymbol].Start, min(exports[versionSymbol].Size, maxVersion)), []byte{0})
	version := string(text)
	var known bool
	if b.series, known = allSeries[version[:max(strings.LastIndexByte(version, '.'), 0)]]; !known {
		return b, fmt.Errorf("version %q", version)
	}
	if level := file.Read(exports[patchLevelSymbol].Start, 4); len(level) == 4 && int32(binary.LittleEndian.Uint32(level)) == unreleased {
		return b, fmt.Errorf("a preview of Ruby %s", version)
	}
	loop, exported := exports[loopSymbol]
	if !exported {
		loop = largestCallee(file, exports[evalSymbol])
	}
	code, shift := interp.CodeAround(file, loop.Start)
	names := findNames(file, exports[nameSymbol])
	if loop.Size == 0 || code.End == 0 || names == 0 {
		return b, fmt.Errorf("an unusual build of Ruby %s", version)
	}
	span := func(function elffile.Symbol) interp.Span {
		return interp.Span{Start: function.Start - shift, End: function.Start + function.Size - shift}
	}
	b.set, b.fileSize, b.Names = instructions.SetOf(file.Machine()), file.Size(), names-shift
	b.code, b.loop, b.core = code, span(loop), span(largestCallee(file, loop))
	return b, nil
}
