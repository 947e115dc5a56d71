#include "stack_function.h"

// HotSpot's code cache and its methods, as the probes read them. runtime/internal/stack/interp/hotspot
// takes the layout from the JVM's own tables, and stack_hotspot.h steps through the frames.

// An address that a code blob holds: a pointer in it, or else the blob, plus perhaps an int in it. Each is where that lies, or 0.
struct kt_hotspot_place {
	u16 pointer, offset;
};

// hotspot.Layout. The first three are variables, from the place at which the code's offset 0 would be.
struct kt_hotspot_layout {
	u64 heaps, interpreter, call_stub_return;
	u16 array_data, heap_low, heap_high, heap_map, heap_shift, block_size;
	u16 queue_buffer, queue_limit;
	u16 header_size, frame_size, frame_complete;
	u16 nmethod_size, method, compile_id, original_pc;
	struct kt_hotspot_place code, deopt[2], pcs, pcs_end, scopes, metadata;
	u16 const_method, const_method_size, constants, words, flags, code_size, name_index;
	u16 pool_size, holder, source_index, class_name, symbol_length, symbol_body;
	u8 excluded_bytes, sender_register, relative_last_sp, unused;
};

enum { KT_HOTSPOT_HEAPS = 4 };

struct kt_hotspot_walk {
	struct kt_interp_walk walk;
	struct kt_hotspot_layout layout;
	struct kt_hotspot_heap {
		u64 low, high, map, shift;
	} heaps[KT_HOTSPOT_HEAPS];
	u64 interpreter, interpreter_size, call_stub_return;
	u64 pc, sp, fp; // of the frame at hand, and then of its caller
	u64 blob, frame_size; // of what kt_hotspot_find_blob has loaded
	u64 method, bytecodes, bytecodes_size;
	u64 key, scopes, metadata; // of the compiled method at hand
	u64 low, high; // of a search
	u32 scope, cursor, trial, has_caller;
	struct {
		u64 pc, sp, fp;
	} caller;
};

enum { KT_HOTSPOT_CLASS, KT_HOTSPOT_NAME, KT_HOTSPOT_FILE, KT_HOTSPOT_LINES };

#define KT_HOTSPOT(type, w, member) KT_LOADED(type, &(w)->walk, (w)->layout.member)

KT_GLOBAL int kt_hotspot_start(struct kt_hotspot_walk *w)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return 0;
	struct kt_interp_walk *walk = &w->walk;
	KT_COPY_LAYOUT(w, shared);
	w->call_stub_return = kt_interp_peek(walk, kt_interp_base(walk) + w->layout.call_stub_return);
	kt_interp_load(walk, kt_interp_peek(walk, kt_interp_base(walk) + w->layout.interpreter), w->layout.queue_limit + 4);
	w->interpreter = KT_HOTSPOT(u64, w, queue_buffer);
	w->interpreter_size = KT_HOTSPOT(u32, w, queue_limit);
	kt_interp_load(walk, kt_interp_peek(walk, kt_interp_base(walk) + w->layout.heaps), w->layout.array_data + 8);
	w->low = KT_HOTSPOT(u64, w, array_data);
	w->high = (u32)walk->object[0];
#pragma nounroll
	for (u64 i = 0; i < KT_HOTSPOT_HEAPS; i++) {
		w->heaps[i].low = w->heaps[i].high = 0;
		if (i < w->high && kt_interp_load(walk, kt_interp_peek(walk, w->low + 8 * i), w->layout.heap_shift + 4))
			w->heaps[i] = (struct kt_hotspot_heap){KT_HOTSPOT(u64, w, heap_low), KT_HOTSPOT(u64, w, heap_high), KT_HOTSPOT(u64, w, heap_map), KT_HOTSPOT(u8, w, heap_shift)};
	}
	return 0;
}

// kt_hotspot_heap_of gives the number of the code heap that has an address, or KT_HOTSPOT_HEAPS.
KT_GLOBAL int kt_hotspot_heap_of(struct kt_hotspot_walk *w, u64 address)
{
#pragma unroll
	for (int i = 0; i < KT_HOTSPOT_HEAPS; i++)
		if (w && address - w->heaps[i].low < w->heaps[i].high - w->heaps[i].low)
			return i;
	return KT_HOTSPOT_HEAPS;
}

// kt_hotspot_find_blob loads the header of the blob that has an address. A heap's map says, for each segment, how far back to look for its block's first.
KT_GLOBAL int kt_hotspot_find_blob(struct kt_hotspot_walk *w, u64 address)
{
	enum { free_segment = 0xff, max_hops = 64 };
	u64 index = (u32)kt_hotspot_heap_of(w, address);
	KT_PIN(index);
	if (!w || index >= KT_HOTSPOT_HEAPS)
		return 0;
	const struct kt_hotspot_heap *heap = &w->heaps[index];
	u8 *back = (u8 *)w->walk.piece;
	w->blob = (address - heap->low) >> (heap->shift & 63);
#pragma nounroll
	for (int hop = 0; hop < max_hops; hop++) {
		if (bpf_probe_read_user(back, 1, heap->map + w->blob) || *back == free_segment || *back > w->blob)
			break;
		w->blob -= *back;
		if (*back)
			continue;
		w->blob = heap->low + (w->blob << (heap->shift & 63)) + w->layout.block_size;
		if (!kt_interp_load(&w->walk, w->blob, w->layout.nmethod_size))
			break;
		w->frame_size = KT_HOTSPOT(s32, w, frame_size) > 0 ? 8ULL * KT_HOTSPOT(u32, w, frame_size) : 0;
		return 1;
	}
	return 0;
}

KT_INLINE u64 kt_hotspot_address(struct kt_hotspot_walk *w, const struct kt_hotspot_place *place)
{
	u64 address = place->pointer ? KT_LOADED(u64, &w->walk, place->pointer) : w->blob;
	return address + (place->offset ? KT_LOADED(s32, &w->walk, place->offset) : 0);
}

// kt_hotspot_load_method loads the ConstMethod of w->method, and finds its bytecodes.
KT_GLOBAL int kt_hotspot_load_method(struct kt_hotspot_walk *w)
{
	if (!w)
		return 0;
	kt_function_begin(&w->walk, 0, w->method);
	w->bytecodes = kt_interp_peek(&w->walk, w->method + w->layout.const_method);
	kt_interp_load(&w->walk, w->bytecodes, w->layout.const_method_size);
	w->bytecodes += w->layout.const_method_size;
	w->bytecodes_size = KT_HOTSPOT(u16, w, code_size);
	return !w->walk.function.unread;
}

// kt_hotspot_symbol makes a part of the Symbol that a slot points to.
KT_GLOBAL int kt_hotspot_symbol(struct kt_hotspot_walk *w, u64 part, u64 slot)
{
	if (!w)
		return 0;
	u64 symbol = kt_interp_peek(&w->walk, slot);
	kt_function_text(&w->walk, part, symbol + w->layout.symbol_body, (u16)kt_interp_peek(&w->walk, symbol + w->layout.symbol_length), 1);
	return 0;
}

// kt_hotspot_describe fills the parts of the method that is loaded. Its line table follows its bytecodes, and has an end of its own.
KT_GLOBAL int kt_hotspot_describe(struct kt_hotspot_walk *w)
{
	enum { has_lines = 1 };
	if (!w)
		return 0;
	u64 pool = KT_HOTSPOT(u64, w, constants);
	if (KT_HOTSPOT(u8, w, flags) & has_lines)
		kt_function_table(&w->walk, KT_HOTSPOT_LINES, w->bytecodes + w->bytecodes_size, 8ULL * KT_HOTSPOT(u32, w, words) - w->layout.const_method_size - w->bytecodes_size);
	kt_hotspot_symbol(w, KT_HOTSPOT_NAME, pool + w->layout.pool_size + 8 * KT_HOTSPOT(u16, w, name_index));
	kt_interp_load(&w->walk, pool, w->layout.pool_size);
	kt_hotspot_symbol(w, KT_HOTSPOT_CLASS, KT_HOTSPOT(u64, w, holder) + w->layout.class_name);
	if (KT_HOTSPOT(u16, w, source_index))
		kt_hotspot_symbol(w, KT_HOTSPOT_FILE, pool + w->layout.pool_size + 8 * KT_HOTSPOT(u16, w, source_index));
	return 0;
}

// kt_hotspot_find_scope sets w->scope for an offset in the code of the nmethod that is loaded: by its first PcDesc from there on, or to 0.
KT_GLOBAL int kt_hotspot_find_scope(struct kt_hotspot_walk *w, u64 offset)
{
	enum { descriptor = 16, max_halvings = 24 };
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return 0;
	u64 key = kt_mix(w->key, offset);
	w->scope = kt_interp_recall(shared, key);
	if (w->scope)
		return 0;
	w->low = kt_hotspot_address(w, &w->layout.pcs);
	w->high = kt_hotspot_address(w, &w->layout.pcs_end);
	s32 *found = (s32 *)w->walk.piece;
#pragma nounroll
	for (int i = 0; i < max_halvings && w->low < w->high; i++) {
		w->caller.pc = w->low + (w->high - w->low) / descriptor / 2 * descriptor;
		if (bpf_probe_read_user(found, 8, w->caller.pc))
			return w->scope = 0;
		if (found[0] < (s32)offset) {
			w->low = w->caller.pc + descriptor;
		} else {
			w->high = w->caller.pc;
			w->scope = found[1];
		}
	}
	kt_interp_remember(shared, key, w->scope);
	return 0;
}

// kt_hotspot_number decodes the next of the numbers in walk.piece, which are in HotSpot's UNSIGNED5.
KT_GLOBAL int kt_hotspot_number(struct kt_hotspot_walk *w)
{
	enum { continues = 192, max_bytes = 5 };
	u32 sum = 0;
#pragma unroll
	for (int i = 0; w && i < max_bytes; i++) {
		u32 byte = ((u8 *)w->walk.piece)[w->cursor++ % 16];
		sum += (byte - w->layout.excluded_bytes) << 6 * i;
		if (byte < continues)
			break;
	}
	return sum;
}
