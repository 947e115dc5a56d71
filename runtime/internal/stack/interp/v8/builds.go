package v8

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// Layout is struct kt_v8_layout.
type Layout struct {
	Builtins, BuiltinsSize uint32

	FirstFunctionType, SharedType, WrapperType, DebugInfoType uint16
	ScriptType, ScopeType, BytecodeType                       uint16
	BytesType, TrustedBytesType                               uint16

	FunctionShared, SharedScope, SharedScript, SharedLiteral uint16
	ScopeLocals, ScopeStart                                  uint16
	BytecodeTable, Bytecodes                                 uint16
	CodeData, CodeTable, CodeFlags, CodeSize, Instructions   uint16
	Literals, Optimization, OptimizedShared, Inlinings       uint16

	ScopeFlagsShift, BaselineKind, RegexpMarker uint8
}

// A build is one file that has V8.
type build struct {
	Layout
	version  version
	code     interp.Span
	fileSize uint64
	// sizes has that of each bytecode, for each of the three widths of operands. It is empty if the file does not say.
	sizes   string
	unknown string
}

const (
	postmortemPrefix = "v8dbg_"
	versionPrefix    = "_ZN2v88internal7Version"
	majorSymbol      = versionPrefix + "6major_E"
	minorSymbol      = versionPrefix + "6minor_E"
	sizesSymbol      = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE"
)

type version struct{ major, minor int }

// versions has what V8's own table for debuggers leaves out, in some versions or in all.
var versions = map[version]Layout{
	{11, 3}: {SharedScope: 16, SharedScript: 32, ScopeFlagsShift: 32, BytecodeTable: 32, CodeData: 16, CodeTable: 24, CodeFlags: 48, CodeSize: 56},
	{12, 4}: {SharedScope: 16, SharedScript: 32, ScopeFlagsShift: 32, BytecodeTable: 24, CodeData: 8, CodeTable: 16, CodeFlags: 48, CodeSize: 52},
	{13, 6}: {SharedScope: 24, SharedScript: 40, ScopeStart: 32, BytecodeTable: 24, CodeData: 8, CodeTable: 16, CodeFlags: 52, CodeSize: 56},
}

type exports struct {
	file    *elffile.File
	symbols map[string]elffile.Symbol
}

func (e exports) number(name string) (value int, has bool) {
	symbol, has := e.symbols[name]
	if !has {
		return 0, false
	}
	var data [4]byte
	copy(data[:], e.file.Read(symbol.Start, 4)) // a 0 may be in no part of the file
	return int(int32(binary.LittleEndian.Uint32(data[:]))), true
}

func describe(e exports) (b build, err error) {
	var v version
	v.major, _ = e.number(majorSymbol)
	v.minor, _ = e.number(minorSymbol)
	layout, isKnown := versions[v]
	if !isKnown {
		return b, fmt.Errorf("V8 %d.%d", v.major, v.minor)
	}
	b = build{Layout: layout, version: v, fileSize: e.file.Size(), sizes: e.bytecodeSizes()}
	if lacking := b.readPostmortem(e); lacking != "" {
		return b, fmt.Errorf("V8 %d.%d without %s", v.major, v.minor, lacking)
	}
	if size, _ := e.number(postmortemPrefix + "TaggedSize"); size != 8 {
		return b, fmt.Errorf("V8 %d.%d with pointers of %d bytes", v.major, v.minor, size)
	}
	start, end := findBuiltins(e.file)
	code, shift := interp.CodeAround(e.file, start)
	if code == (interp.Span{}) {
		return b, fmt.Errorf("V8 %d.%d whose builtins cannot be found", v.major, v.minor)
	}
	for _, s := range e.file.CodeSegments() { // the probes look where the program's code starts
		if s.Address-s.Offset == shift {
			code.Start = min(code.Start, s.Offset)
		}
	}
	b.code, b.Builtins, b.BuiltinsSize = code, uint32(start-shift), uint32(end-start)
	return b, nil
}

// readPostmortem takes what it can from V8's table for debuggers. It returns the name of something that is not there.
func (l *Layout) readPostmortem(e exports) (lacking string) {
	const noType, scopeFirstField = 1<<16 - 1, 8
	get := func(names ...string) uint16 {
		for _, name := range names {
			if value, has := e.number(postmortemPrefix + name); has {
				return uint16(value)
			}
		}
		lacking = cmp.Or(lacking, postmortemPrefix+names[0])
		return 0
	}
	element := func(names ...string) uint16 { return arrayElements + 8*get(names...) }
	wrapperType, _ := e.number(postmortemPrefix + "type_SharedFunctionInfoWrapper__SHARED_FUNCTION_INFO_WRAPPER_TYPE")

	l.FirstFunctionType = get("FirstJSFunctionType", "type_JSFunction__JS_FUNCTION_TYPE")
	l.SharedType = get("type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE")
	l.WrapperType = cmp.Or(uint16(wrapperType), noType)
	l.DebugInfoType = get("type_DebugInfo__DEBUG_INFO_TYPE")
	l.ScriptType = get("type_Script__SCRIPT_TYPE")
	l.ScopeType = get("type_ScopeInfo__SCOPE_INFO_TYPE")
	l.BytecodeType = get("type_BytecodeArray__BYTECODE_ARRAY_TYPE")
	l.BytesType = get("type_ByteArray__BYTE_ARRAY_TYPE")
	l.TrustedBytesType = get("type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE", "type_ByteArray__BYTE_ARRAY_TYPE")
	l.FunctionShared = get("class_JSFunction__shared__SharedFunctionInfo")
	l.SharedLiteral = get("class_SharedFunctionInfo__flags__int") + 4
	l.ScopeLocals = scopeFirstField + 8*get("scopeinfo_idx_first_vars")
	l.Bytecodes = get("class_BytecodeArray__data__uintptr_t")
	l.Instructions = get("class_InstructionStream__instruction_start__uintptr_t")
	l.Literals = element("DeoptimizationDataLiteralArrayIndex")
	l.Optimization = element("DeoptimizationDataOptimizationIdIndex")
	l.OptimizedShared = element("DeoptimizationDataSharedFunctionInfoIndex", "DeoptimizationDataWrappedSharedFunctionInfoIndex")
	l.Inlinings = element("DeoptimizationDataInliningPositionsIndex")
	l.BaselineKind = uint8(get("CodeKindBaseline"))
	l.RegexpMarker = uint8(get("frametype_IrregexpFrame")) << 1
	return lacking
}

func (e exports) bytecodeSizes() string {
	const maxSize = operandScales * 256
	symbol, isExported := e.symbols[sizesSymbol]
	if !isExported {
		if address, has := e.file.Lookup(sizesSymbol); has {
			symbol, _ = e.file.Symbol(address)
		}
	}
	if symbol.Size > maxSize || symbol.Size%operandScales != 0 || symbol.Type != elf.STT_OBJECT {
		return ""
	}
	return string(e.file.Read(symbol.Start, symbol.Size))
}

// findBuiltins returns the addresses of the code that V8 made when it was built, or zeros. Only a symbol table names
// it, but it has no unwind rules, so it is by far the longest gap between the functions that the index of those lists.
func findBuiltins(file *elffile.File) (start, end uint64) {
	const header, usualEncodings, leastSize = 12, "\x01\x1b\x03\x3b", 512 << 10
	address, size := file.Section(".eh_frame_hdr")
	text, textSize := file.Section(".text")
	index := file.Read(address, size)
	if len(index) < header || string(index[:len(usualEncodings)]) != usualEncodings {
		return 0, 0
	}
	before := text
	for rest := index[header:]; len(rest) >= 8; rest = rest[8:] {
		function := address + uint64(int32(binary.LittleEndian.Uint32(rest)))
		if function-text >= textSize || function < before {
			continue
		}
		if function-before > end-start {
			start, end = before, function
		}
		before = function
	}
	if last, has := file.DescribedFunction(start); has {
		start = last.Start + last.Size
	}
	if end < start+leastSize {
		return 0, 0
	}
	return start, end
}
