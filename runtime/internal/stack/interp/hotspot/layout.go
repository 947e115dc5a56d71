package hotspot

import (
	"fmt"
	goruntime "runtime"
)

// Layout is struct kt_hotspot_layout: where the probes find what they read in one build.
type Layout struct {
	// Variables.
	Heaps, Interpreter, CallStubReturn uint64
	// In a GrowableArray and a CodeHeap, and then the size of a HeapBlock.
	ArrayData, HeapLow, HeapHigh, HeapMap, HeapShift, BlockSize uint16
	// In a StubQueue.
	QueueBuffer, QueueLimit uint16
	// In a CodeBlob. One whose header has NmethodSize is an nmethod.
	HeaderSize, FrameSize, FrameComplete       uint16
	NmethodSize, Method, CompileID, OriginalPC uint16
	Code                                       Place
	Deopt                                      [2]Place
	PCs, PCsEnd, Scopes, Metadata              Place
	// In a Method, and then in its ConstMethod.
	ConstMethod, ConstMethodSize, Constants, Words, Flags, CodeSize, NameIndex uint16
	// In a ConstantPool, a Klass and a Symbol.
	PoolSize, Holder, SourceIndex, ClassName, SymbolLength, SymbolBody uint16

	// ExcludedBytes is 1 where compressed numbers have no byte 0.
	ExcludedBytes uint8
	// SenderRegister has the caller's stack pointer when the interpreter is entered.
	SenderRegister uint8
	// RelativeLastSP is set if an interpreted frame counts that from its frame pointer.
	RelativeLastSP bool
	_              uint8
}

// Place is struct kt_hotspot_place: an address that a code blob holds.
type Place struct{ Pointer, Offset uint16 }

// maxLoaded is the size of walk.object.
const maxLoaded = 512

func (t tables) layout(version uint64) (Layout, error) {
	if version != 17 && version != 21 && version != 25 {
		return Layout{}, fmt.Errorf("version %d", version)
	}
	f := &finder{tables: t}
	memory := f.member("CodeHeap::_memory")
	l := Layout{
		Heaps: f.variable("CodeCache::_heaps"), Interpreter: f.variable("AbstractInterpreter::_code"), CallStubReturn: f.variable("StubRoutines::_call_stub_return_address"),

		ArrayData: f.member("GrowableArray<int>::_data"), HeapLow: memory + f.member("VirtualSpace::_low"), HeapHigh: memory + f.member("VirtualSpace::_high"),
		HeapMap: f.member("CodeHeap::_segmap") + f.member("VirtualSpace::_low"), HeapShift: f.member("CodeHeap::_log2_segment_size"), BlockSize: f.size("HeapBlock"),
		QueueBuffer: f.member("StubQueue::_stub_buffer"), QueueLimit: f.member("StubQueue::_buffer_limit"),

		HeaderSize: f.member("CodeBlob::_header_size"), FrameSize: f.member("CodeBlob::_frame_size"), FrameComplete: f.member("CodeBlob::_frame_complete_offset"),
		NmethodSize: f.size("nmethod"), Method: f.member("nmethod::_method", "CompiledMethod::_method"),
		CompileID: f.member("nmethod::_compile_id"), OriginalPC: f.member("nmethod::_orig_pc_offset"),

		ConstMethod: f.member("Method::_constMethod"), ConstMethodSize: f.size("ConstMethod"), Constants: f.member("ConstMethod::_constants"),
		Words: f.member("ConstMethod::_constMethod_size"), Flags: f.member("ConstMethod::_flags._flags", "ConstMethod::_flags"),
		CodeSize: f.member("ConstMethod::_code_size"), NameIndex: f.member("ConstMethod::_name_index"),

		PoolSize: f.size("ConstantPool"), Holder: f.member("ConstantPool::_pool_holder"), SourceIndex: f.member("ConstantPool::_source_file_name_index"),
		ClassName: f.member("Klass::_name"), SymbolLength: f.member("Symbol::_length"), SymbolBody: f.member("Symbol::_body"),

		SenderRegister: 13, RelativeLastSP: version >= 25,
	}
	if version >= 21 {
		l.ExcludedBytes = 1
		if goruntime.GOARCH == "arm64" {
			l.SenderRegister = 19
		}
	}
	if version >= 25 {
		l.placeApart(f)
	} else {
		l.placeWithin(f)
	}
	if f.lacking != "" || max(l.NmethodSize, l.HeapShift+4) > maxLoaded {
		return l, fmt.Errorf("an unusual build of version %d", version)
	}
	return l, nil
}

// placeWithin is for an nmethod that has its tables after its code.
func (l *Layout) placeWithin(f *finder) {
	l.Code = Place{Pointer: f.member("CodeBlob::_code_begin")}
	l.Deopt = [2]Place{{Pointer: f.member("CompiledMethod::_deopt_handler_begin")}, {Pointer: f.member("CompiledMethod::_deopt_mh_handler_begin")}}
	l.PCs, l.PCsEnd = Place{Offset: f.member("nmethod::_scopes_pcs_offset")}, Place{Offset: f.member("nmethod::_dependencies_offset")}
	l.Scopes, l.Metadata = Place{Pointer: f.member("CompiledMethod::_scopes_data_begin")}, Place{Offset: f.member("nmethod::_metadata_offset")}
}

// placeApart is for one that has them in the C heap.
func (l *Layout) placeApart(f *finder) {
	immutable := f.member("nmethod::_immutable_data")
	l.Code = Place{Offset: f.member("CodeBlob::_code_offset")}
	l.Deopt = [2]Place{{Offset: f.member("nmethod::_deopt_handler_offset")}, {Offset: f.member("nmethod::_deopt_mh_handler_offset")}}
	l.PCs, l.Scopes = Place{immutable, f.member("nmethod::_scopes_pcs_offset")}, Place{immutable, f.member("nmethod::_scopes_data_offset")}
	l.PCsEnd, l.Metadata = l.Scopes, Place{f.member("CodeBlob::_mutable_data"), f.member("CodeBlob::_relocation_size")}
}
