#include "stack_v8_heap.h"

// What names V8's frames. A word has the id of some code, whose record leads to a function's, and that to a script's.
// V8 moves all of these, so their ids come from the numbers that it gives them. runtime/internal/stack/interp/v8/records.go
// says what each kind of record holds.

enum { KT_V8_SCRIPT = 1, KT_V8_FUNCTION, KT_V8_NAME, KT_V8_LINK, KT_V8_BYTECODE, KT_V8_BASELINE, KT_V8_MAGLEV, KT_V8_TURBOFAN };
enum { KT_V8_FILE_PART, KT_V8_SOURCE_PART, KT_V8_LINE_PART };
enum { KT_V8_POSITIONS_PART, KT_V8_OFFSETS_PART, KT_V8_BYTECODES_PART, KT_V8_INLININGS_PART };
enum { KT_V8_TRANSLATIONS_PART = KT_V8_BYTECODES_PART, KT_V8_EXITS_PART };

// The pieces of a function's name, and the functions that are inlined into some code, have the ids after its own.
enum { KT_V8_ID_STEP = 4, KT_V8_MAX_PIECES = 32, KT_V8_MAX_INLINED = 1024 };

KT_INLINE bool kt_v8_is_sent(u64 digest)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	return shared && kt_interp_recall(shared, digest);
}

// kt_v8_note_sent lets a later stack try again if anything has been lost.
KT_INLINE void kt_v8_note_sent(struct kt_v8_walk *w, u64 digest)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (shared && !w->lost)
		kt_interp_remember(shared, digest, 1);
}

KT_INLINE void kt_v8_send(struct kt_v8_walk *w, u64 digest, u64 index)
{
	w->walk.function.id = kt_function_id(digest) + KT_V8_ID_STEP * index;
	if (!kt_function_send(&w->walk))
		w->lost = 1;
}

KT_GLOBAL int kt_v8_begin(struct kt_v8_walk *w, u32 kind, u64 number)
{
	if (!w)
		return 0;
	kt_function_begin(&w->walk, kind, w->script);
	w->walk.function.number = number;
	return 0;
}

// kt_v8_identify finds the script of w->subject, and the digests of both. It reports whether there is one.
KT_GLOBAL int kt_v8_identify(struct kt_v8_walk *w)
{
	enum { debugged_script = 24 };
	if (!w)
		return 0;
	w->script = kt_v8_field(w, w->subject, w->layout.shared_script);
	u32 type = kt_v8_type(w, w->script);
	if (type == w->layout.debug_info_type) {
		w->script = kt_v8_field(w, w->script, debugged_script);
		type = kt_v8_type(w, w->script);
	}
	w->script_digest = kt_mix(w->isolate, kt_v8_smi(w, w->script, KT_V8_SCRIPT_ID));
	w->function_digest = kt_mix(w->script_digest, (u32)kt_v8_field(w, w->subject, w->layout.shared_literal));
	return type == w->layout.script_type;
}

// kt_v8_send_script leaves a long source, or one that it cannot find, for user space to read.
KT_GLOBAL int kt_v8_send_script(struct kt_v8_walk *w)
{
	if (!w || kt_v8_is_sent(w->script_digest))
		return 0;
	struct kt_function *f = &w->walk.function;
	kt_v8_begin(w, KT_V8_SCRIPT, kt_v8_smi(w, w->script, KT_V8_SCRIPT_ID) << 32);
	kt_function_table(&w->walk, KT_V8_LINE_PART, w->script - 1 + KT_V8_LINE_OFFSET + 4, 4);
	u64 string = kt_v8_field(w, w->script, KT_V8_SCRIPT_NAME);
	if (kt_v8_type(w, string) == KT_V8_ODDBALL)
		f->parts[KT_V8_FILE_PART].width = 1;
	else if (kt_v8_string(w, string))
		f->parts[KT_V8_FILE_PART] = (struct kt_part){w->text.address, kt_at_most(w->text.size, KT_PIECE), w->text.width};
	else
		f->unread = 1;
	string = kt_v8_field(w, w->script, KT_V8_SOURCE);
	f->number |= kt_v8_smi(w, string, KT_V8_LENGTH);
	if (kt_v8_string(w, string) && w->text.size <= KT_MAX_PART)
		f->parts[KT_V8_SOURCE_PART] = w->text;
	else
		f->unread = 1;
	kt_v8_send(w, w->script_digest, 0);
	kt_v8_note_sent(w, w->script_digest);
	return 0;
}

// kt_v8_send_function sends w->subject, and sets w->name, to 0 if it has none. It reports whether it could read them.
KT_GLOBAL int kt_v8_send_function(struct kt_v8_walk *w)
{
	enum { flags = 8, local_count = 24, max_listed = 75, has_name = 3 << 12, has_inferred_name = 1 << 14 };
	if (!w)
		return 0;
	w->cursor = kt_v8_field(w, w->subject, w->layout.shared_scope);
	if (kt_v8_type(w, w->cursor) != w->layout.scope_type)
		return 0;
	kt_v8_begin(w, KT_V8_FUNCTION, kt_function_id(w->script_digest));
	w->piece = kt_v8_field(w, w->cursor, flags) >> w->layout.scope_flags_shift;
	u64 at = kt_v8_smi(w, w->cursor, local_count);
	at = w->layout.scope_locals + 8 * (at + (at < max_listed ? at : 1));
	w->name = 0;
	if (w->piece & has_name) {
		w->name = kt_v8_field(w, w->cursor, at);
		at += 16;
	}
	if (w->piece & has_inferred_name) {
		if (!w->name || !kt_v8_smi(w, w->name, KT_V8_LENGTH))
			w->name = kt_v8_field(w, w->cursor, at);
		at += 8;
	}
	kt_function_table(&w->walk, 0, w->cursor - 1 + (w->layout.scope_start ?: at) + 4, 4);
	// A script's outermost code has no name, and perhaps something else in that place.
	if (!(u32)kt_v8_field(w, w->subject, w->layout.shared_literal) || kt_v8_type(w, w->name) == KT_V8_ODDBALL)
		w->name = 0;
	w->piece = 0;
	if (w->walk.function.unread)
		return 0;
	kt_v8_send(w, w->function_digest, 0);
	return 1;
}

// kt_v8_send_piece sends the start of w->name, and reports whether more is left. An inferred name is a list until V8 joins it.
// Its pieces count from 1 and a whole name is 0, so that an id has the same content if it is sent again.
KT_GLOBAL int kt_v8_send_piece(struct kt_v8_walk *w)
{
	if (!w)
		return 0;
	struct kt_function *f = &w->walk.function;
	kt_v8_begin(w, KT_V8_NAME, 0);
	w->text = (struct kt_part){0, 0, 1};
	if (w->name && !kt_v8_string(w, w->name)) {
		bool is_list = (kt_v8_type(w, w->name) & (-KT_V8_NO_STRING | KT_V8_SHAPE)) == KT_V8_CONS;
		if (!is_list || w->piece >= KT_V8_MAX_PIECES || !kt_v8_string(w, kt_v8_field(w, w->name, KT_V8_FIRST)))
			f->unread = 1;
		w->name = kt_v8_field(w, w->name, KT_V8_SECOND);
		w->piece = w->piece ?: 1;
		f->number = 1;
	}
	if (f->unread) {
		w->lost = 1;
		return 0;
	}
	f->parts[0] = (struct kt_part){w->text.address, kt_at_most(w->text.size, KT_PIECE), w->text.width};
	kt_v8_send(w, w->function_digest, ++w->piece);
	return f->number;
}

KT_GLOBAL int kt_v8_bytes_part(struct kt_v8_walk *w, u32 part, u64 array)
{
	if (!w)
		return 0;
	u32 type = kt_v8_type(w, array);
	if (type == w->layout.bytes_type || type == w->layout.trusted_bytes_type)
		kt_function_table(&w->walk, kt_at_most(part, KT_PARTS - 1), array - 1 + KT_V8_ELEMENTS, kt_v8_smi(w, array, KT_V8_LENGTH));
	return 0;
}

// kt_v8_bytecode_positions sets that part to the table of a function's bytecode, which its baseline code may stand in for.
KT_INLINE void kt_v8_bytecode_positions(struct kt_v8_walk *w, u64 shared)
{
	w->cursor = kt_v8_field(w, shared, KT_V8_SHARED_DATA);
	if (kt_v8_type(w, w->cursor) != w->layout.bytecode_type)
		w->cursor = kt_v8_field(w, w->cursor, w->layout.code_data);
	if (kt_v8_type(w, w->cursor) == w->layout.bytecode_type)
		kt_v8_bytes_part(w, KT_V8_POSITIONS_PART, kt_v8_field(w, w->cursor, w->layout.bytecode_table));
}

// kt_v8_identify_code sets w->code_digest, and reports whether the frame's function is sound.
// Bytecode gets its table of positions only when V8 first needs it, and then counts as other code.
KT_GLOBAL int kt_v8_identify_code(struct kt_v8_walk *w)
{
	if (!w)
		return 0;
	w->subject = w->shared;
	if (!kt_v8_identify(w))
		return 0;
	w->code_digest = w->function_digest;
	if (w->kind == KT_V8_FUNCTION)
		return 1;
	u64 version = 0;
	if (w->kind >= KT_V8_MAGLEV) {
		version = kt_v8_smi(w, w->data, w->layout.optimization);
	} else {
		version = kt_v8_field(w, w->data, w->layout.bytecode_table);
		version = kt_v8_type(w, version) == w->layout.trusted_bytes_type;
	}
	w->code_digest = kt_mix(kt_mix(w->code_digest, (u64)w->size << 32 | w->kind), version);
	return 1;
}

// kt_v8_next_inlined ties the function that has just been sent to the code, and reports whether w->subject is a further one.
KT_GLOBAL int kt_v8_next_inlined(struct kt_v8_walk *w)
{
	const u64 weak = 2;
	if (!w)
		return 0;
	if (w->inlined) {
		kt_v8_begin(w, KT_V8_LINK, w->function_digest ? kt_function_id(w->function_digest) : 0);
		if (w->kind == KT_V8_MAGLEV && w->function_digest)
			kt_v8_bytecode_positions(w, w->subject);
		kt_v8_send(w, w->code_digest, w->inlined);
	} else {
		w->owner = kt_function_id(w->function_digest);
	}
	if (w->kind < KT_V8_MAGLEV || w->inlined >= kt_at_most(kt_v8_smi(w, w->data, KT_V8_INLINED_COUNT), KT_V8_MAX_INLINED))
		return 0;
	u64 literals = kt_v8_field(w, w->data, w->layout.literals);
	w->subject = kt_v8_field(w, literals, KT_V8_ELEMENTS + 8ULL * w->inlined++) & ~weak;
	return 1;
}

KT_GLOBAL int kt_v8_send_code(struct kt_v8_walk *w)
{
	if (!w || w->kind == KT_V8_FUNCTION)
		return 0;
	kt_v8_begin(w, w->kind, w->owner);
	if (w->kind == KT_V8_TURBOFAN) {
		kt_v8_bytes_part(w, KT_V8_POSITIONS_PART, w->table);
		kt_v8_bytes_part(w, KT_V8_INLININGS_PART, kt_v8_field(w, w->data, w->layout.inlinings));
	} else if (w->kind == KT_V8_MAGLEV) {
		kt_v8_bytecode_positions(w, w->shared);
		kt_v8_bytes_part(w, KT_V8_TRANSLATIONS_PART, kt_v8_field(w, w->data, KT_V8_TRANSLATIONS));
		// Its safepoints follow its instructions.
		w->cursor = kt_v8_field(w, w->code, KT_V8_CODE_START) + w->size;
		kt_function_table(&w->walk, KT_V8_OFFSETS_PART, w->cursor, (u32)kt_v8_field(w, w->code, w->layout.code_size + 4));
		w->cursor = 8 * kt_v8_smi(w, w->data, KT_V8_LENGTH) + KT_V8_ELEMENTS - w->layout.inlinings - KT_V8_EXITS;
		kt_function_table(&w->walk, KT_V8_EXITS_PART, w->data - 1 + w->layout.inlinings + KT_V8_EXITS, w->cursor);
	} else {
		kt_v8_bytes_part(w, KT_V8_POSITIONS_PART, kt_v8_field(w, w->data, w->layout.bytecode_table));
	}
	if (w->kind == KT_V8_BASELINE && w->walk.function.parts[KT_V8_POSITIONS_PART].size) {
		kt_v8_bytes_part(w, KT_V8_OFFSETS_PART, w->table);
		kt_function_table(&w->walk, KT_V8_BYTECODES_PART, w->data - 1 + w->layout.bytecodes, kt_v8_smi(w, w->data, KT_V8_LENGTH));
	}
	if (w->walk.function.unread)
		return 0;
	kt_v8_send(w, w->code_digest, 0);
	kt_v8_note_sent(w, w->code_digest);
	return 0;
}
