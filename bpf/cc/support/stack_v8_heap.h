#include "stack_function.h"

// The state of a walk through V8's frames, and how it reads V8's heap.

// One build of V8: v8.Layout.
struct kt_v8_layout {
	u32 builtins, builtins_size; // in the file
	// Instance types.
	u16 first_function_type, shared_type, wrapper_type, debug_info_type, script_type, scope_type, bytecode_type, bytes_type, trusted_bytes_type;
	// Offsets in a JSFunction, a SharedFunctionInfo, a ScopeInfo, a BytecodeArray, a Code, an InstructionStream and DeoptimizationData.
	u16 function_shared, shared_scope, shared_script, shared_literal;
	u16 scope_locals, scope_start; // the start is 0 if it follows the names
	u16 bytecode_table, bytecodes;
	u16 code_data, code_table, code_flags, code_size, instructions;
	u16 literals, optimization, optimized_shared, inlinings;
	u8 scope_flags_shift, baseline_kind, regexp_marker;
};

// The offsets that all known versions share.
enum {
	KT_V8_LENGTH = 8, KT_V8_ELEMENTS = 16, // of arrays
	KT_V8_SHARED_DATA = 8, KT_V8_CODE_START = 40,
	KT_V8_TRANSLATIONS = 16, KT_V8_INLINED_COUNT = 24, // of DeoptimizationData
	KT_V8_EXITS = 32, // from its inlinings on; each has a bytecode offset, a translation and a pc
	KT_V8_SOURCE = 8, KT_V8_SCRIPT_NAME = 16, KT_V8_LINE_OFFSET = 24, KT_V8_SCRIPT_ID = 64,
	KT_V8_FIRST = 16, KT_V8_SECOND = 24, // of strings
};

// Bits of a string's instance type, and types that are no string's.
enum { KT_V8_SEQUENTIAL, KT_V8_CONS, KT_V8_EXTERNAL, KT_V8_SLICED, KT_V8_SHAPE = 7, KT_V8_ONE_BYTE = 8, KT_V8_UNCACHED = 16 };
enum { KT_V8_NO_STRING = 128, KT_V8_ODDBALL = 131, KT_V8_FUNCTION_TYPES = 17, KT_V8_NO_TYPE = 1 << 16 };

struct kt_v8_walk {
	struct kt_interp_walk walk;
	struct kt_v8_layout layout;
	u64 isolate; // a digest that stands for it

	// The frame. All but the marker and the caller's registers are only in a JavaScript function's.
	struct {
		u64 offset, bytecode, arguments, function, marker, fp, pc;
	} frame;
	u64 sp, fp, shared;
	u8 frameless; // the code that was interrupted does not own the frame
	u8 tries;     // how many places have been tried for a return address

	// The search for the code at an address.
	u64 address, cursor, floor;
	u64 code, data, table, position;
	u32 kind, size;

	// What is being sent.
	u64 code_digest, owner, subject, script, script_digest, function_digest, name;
	u32 inlined, piece;
	u8 lost;
	struct kt_part text;
};

KT_INLINE u64 kt_v8_field(struct kt_v8_walk *w, u64 object, u64 offset)
{
	return kt_interp_peek(&w->walk, object - 1 + offset);
}

// kt_v8_smi reads a small integer, or the length of a string.
KT_INLINE u64 kt_v8_smi(struct kt_v8_walk *w, u64 object, u64 offset)
{
	return kt_v8_field(w, object, offset) >> 32;
}

// kt_v8_type gives an object's instance type. Where the collector has just moved one, its copy's address stands in for the map.
KT_GLOBAL int kt_v8_type(struct kt_v8_walk *w, u64 object)
{
	if (!w || !(object & 1))
		return KT_V8_NO_TYPE;
	u64 map = kt_v8_field(w, object, 0);
	if (!(map & 1))
		map = kt_interp_peek(&w->walk, map);
	return map & 1 ? (u16)kt_v8_smi(w, map, 8) : KT_V8_NO_TYPE;
}

// kt_v8_string sets w->text to a string's characters, and reports whether those are in one place.
KT_GLOBAL int kt_v8_string(struct kt_v8_walk *w, u64 string)
{
	enum { max_links = 4 };
	if (!w)
		return 0;
	w->text = (struct kt_part){0, kt_v8_smi(w, string, KT_V8_LENGTH)};
#pragma nounroll
	for (int i = 0; i < max_links; i++) {
		u32 type = kt_v8_type(w, string), shape = type & KT_V8_SHAPE;
		if (type >= KT_V8_NO_STRING || type & KT_V8_UNCACHED)
			break;
		if (shape == KT_V8_SEQUENTIAL || shape == KT_V8_EXTERNAL) {
			w->text.width = type & KT_V8_ONE_BYTE ? 1 : 2;
			w->text.size *= w->text.width;
			w->text.address *= w->text.width;
			string = shape == KT_V8_EXTERNAL ? kt_v8_field(w, string, KT_V8_SECOND) : string - 1 + KT_V8_ELEMENTS;
			w->text.address += string;
			return 1;
		}
		if (shape == KT_V8_CONS && kt_v8_smi(w, kt_v8_field(w, string, KT_V8_SECOND), KT_V8_LENGTH))
			break;
		if (shape == KT_V8_SLICED)
			w->text.address += kt_v8_smi(w, string, KT_V8_SECOND);
		string = kt_v8_field(w, string, KT_V8_FIRST);
	}
	return 0;
}

// kt_v8_function sets w->shared to a function's SharedFunctionInfo, or to 0 if it is built in. It reports whether it is a function.
KT_GLOBAL int kt_v8_function(struct kt_v8_walk *w, u64 function)
{
	if (!w)
		return 0;
	w->shared = 0;
	if ((u32)kt_v8_type(w, function) - w->layout.first_function_type >= KT_V8_FUNCTION_TYPES)
		return 0;
	u64 shared = kt_v8_field(w, function, w->layout.function_shared);
	if (kt_v8_type(w, shared) != w->layout.shared_type)
		return 0;
	if (kt_v8_type(w, kt_v8_field(w, shared, w->layout.shared_script)) != KT_V8_ODDBALL)
		w->shared = shared;
	return 1;
}
