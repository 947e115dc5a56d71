#include "stack_interp.h"

// How a function's name gets to user space. A function is known by a digest of its parts, such as its
// name, its file and its line table, and never by its address, which a runtime reuses. The parts are sent
// at first sight, so that a stack keeps its names when the process has gone.

// A part is digested as far as KT_PART_START each time. The rest is read once for each place that it has in a process.
enum { KT_PART_START = 256, KT_MAX_PART = 128 * KT_PIECE, KT_MAX_FUNCTION_PIECES = 160, KT_FUNCTION_ID_BITS = 40 };

// kt_function_begin starts the description of what lies at an address.
KT_INLINE void kt_function_begin(struct kt_interp_walk *w, u32 kind, u64 address)
{
	w->function.kind = kind;
	w->function.address = address;
	w->function.number = w->function.unread = w->function.failed = 0;
#pragma unroll
	for (int i = 0; i < KT_PARTS; i++)
		w->function.parts[i] = (struct kt_part){0};
}

// kt_function_text sets a part to some characters, cut to a piece.
KT_INLINE void kt_function_text(struct kt_interp_walk *w, u64 index, u64 address, u64 length, u32 width)
{
	w->function.parts[kt_at_most(index, KT_PARTS - 1)] = (struct kt_part){address, kt_at_most(kt_at_most(length, KT_PIECE) * width, KT_PIECE), width};
}

KT_INLINE void kt_function_table(struct kt_interp_walk *w, u64 index, u64 address, u64 size)
{
	w->function.parts[index] = (struct kt_part){address, kt_at_most(size, KT_MAX_PART), 1};
}

// kt_function_piece finds the piece after w->done bytes of w->part, and gives its size, or 0 after the last.
KT_GLOBAL int kt_function_piece(struct kt_interp_walk *w)
{
	if (!w)
		return 0;
#pragma nounroll
	for (int i = 0; i < KT_PARTS; i++) {
		u64 index = w->part;
		KT_PIN(index);
		if (index >= KT_PARTS)
			break;
		const struct kt_part *part = &w->function.parts[index];
		if (w->done < part->size) {
			u64 size = kt_at_most(part->size - w->done, KT_PIECE);
			w->source = part->address + w->done;
			w->done += size;
			return size;
		}
		w->part++;
		w->done = 0;
	}
	return 0;
}

// kt_function_absorb folds up to a piece at w->source into w->digest. If that is not in memory, the part goes without.
KT_GLOBAL int kt_function_absorb(struct kt_interp_walk *w, u64 size)
{
	if (!w)
		return 0;
	size = kt_at_most(size, KT_PIECE);
	w->piece[size / 8] = 0;
	if (bpf_probe_read_user(w->piece, size, w->source)) {
		w->function.parts[kt_at_most(w->part, KT_PARTS - 1)] = (struct kt_part){0};
		w->function.unread = 1;
	}
	u64 digest = w->digest, words = (size + 7) / 8;
#pragma nounroll
	for (u64 i = 0; i < KT_PIECE / 8; i++) {
		KT_PIN(i);
		if (i >= words)
			break;
		digest = kt_mix(digest, w->piece[i]);
	}
	w->digest = digest;
	return 0;
}

KT_GLOBAL int kt_function_absorb_all(struct kt_interp_walk *w)
{
	if (!w)
		return 0;
	w->part = w->done = 0;
#pragma nounroll
	for (int i = 0; i < KT_MAX_FUNCTION_PIECES; i++) {
		u32 size = kt_function_piece(w);
		if (!size)
			break;
		kt_function_absorb(w, size);
	}
	return 0;
}

// kt_function_send reports whether w->function is on its way, under its id.
KT_GLOBAL int kt_function_send(struct kt_interp_walk *w)
{
	if (!w)
		return 0;
	u64 pieces = 0;
#pragma unroll
	for (int i = 0; i < KT_PARTS; i++)
		pieces += (w->function.parts[i].size + KT_PIECE - 1) / KT_PIECE;
	struct kt_dynptr record;
	kt_ringbuf_reserve(&kt_unwind_ring, sizeof(w->function) + kt_at_most(pieces, KT_MAX_FUNCTION_PIECES) * KT_PIECE, 0, &record);
	struct kt_function *function = kt_dynptr_data(&record, 0, sizeof(*function));
	if (!function) {
		kt_ringbuf_discard(&record, 0);
		return 0;
	}
	w->part = w->done = 0;
#pragma nounroll
	for (u64 i = 0; i < KT_MAX_FUNCTION_PIECES; i++) {
		void *piece = kt_dynptr_data(&record, sizeof(*function) + i * KT_PIECE, KT_PIECE);
		if (!piece)
			break;
		u64 size = kt_at_most((u32)kt_function_piece(w), KT_PIECE);
		w->function.failed |= bpf_probe_read_user(piece, size, w->source) >> 63 & 1 << w->part;
	}
	w->function.type = KT_INTERP_RECORD;
	w->function.pid = w->unwinder.pid;
	w->function.found = w->found;
	bpf_probe_read_kernel(function, sizeof(*function), (u64)&w->function);
	kt_ringbuf_submit(&record, 0);
	return 1;
}

// kt_function_id makes an odd id of a digest. User space gives even ones.
KT_INLINE u64 kt_function_id(u64 digest)
{
	return digest >> (64 - KT_FUNCTION_ID_BITS) | 1;
}

// kt_function_identify sets w->function.id from the function's content, and sends that if it is new. It reports whether user space will know it.
KT_GLOBAL int kt_function_identify(struct kt_interp_walk *w)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return 0;
	w->digest = kt_mix(kt_mix(kt_table_seed + (w->found >> KT_BUILD_BIT), w->function.kind), w->function.number);
	w->long_parts = 0;
#pragma nounroll
	for (u64 i = 0; i < KT_PARTS; i++) {
		const struct kt_part *part = &w->function.parts[i];
		if (!part->width)
			continue;
		w->part = i;
		w->source = part->address;
		kt_function_absorb(w, kt_at_most(part->size, KT_PART_START));
		w->digest = kt_mix(w->digest, (u64)part->size << 16 | part->width << 8 | i);
		if (part->size > KT_PART_START)
			w->long_parts += part->address;
	}
	if (w->long_parts) {
		w->long_parts = kt_interp_key(w, w->digest + w->long_parts);
		u64 whole = kt_interp_recall(shared, w->long_parts);
		if (whole) {
			w->digest = whole;
		} else {
			kt_function_absorb_all(w);
			if (!w->function.unread)
				kt_interp_remember(shared, w->long_parts, w->digest);
		}
	}
	// User space will read what the probe could not, from this very place.
	if (w->function.unread)
		w->digest = kt_interp_key(w, w->digest + w->function.address);
	w->function.id = kt_function_id(w->digest);
	if (!kt_interp_recall(shared, w->digest) && !kt_function_send(w))
		return 0;
	kt_interp_remember(shared, w->digest, 1);
	return 1;
}
