#include "args.h"
#include "origin.h"
#include "path.h"

// out() follows pointers by running a plan that user space derives from the
// running kernel's types when it loads the program; see btf/decode. Each
// operation takes a pointer from the record, and appends what it leads to as a
// chunk. Later operations can take their pointers from that chunk.

enum {
	KT_CAPTURE_READ = 16 << 10, // the most that one operation reads
	// Room after a record that is never sent. The verifier does not see that reads are cut to fit.
	KT_CAPTURE_SLACK = KT_CAPTURE_READ + 16,
	KT_CAPTURE_SLOTS = 1024,
	KT_CAPTURE_STRINGS = 256, // of one argv
	KT_CAPTURE_MAGIC = 0x6b746361,
};

enum { KT_OP_END, KT_OP_JUMP, KT_OP_READ, KT_OP_STRING, KT_OP_COUNTED, KT_OP_ARGV, KT_OP_DATA_LOC, KT_OP_REL_LOC, KT_OP_PATH, KT_OP_DENTRY };
// An indirect capture reads what a struct means. The operations after it only work out where.
enum { KT_OP_INDIRECT = KT_OP_DENTRY + 1, KT_OP_ROOT, KT_OP_LOAD, KT_OP_COUNT, KT_OP_MASK, KT_OP_SKIP, KT_OP_SPAN, KT_OP_WHEN, KT_OP_UNLESS, KT_OP_TASK, KT_OP_INDEX };
enum { KT_OP_LESS = KT_OP_INDEX + 1, KT_OP_LEAST, KT_OP_SET_WALK, KT_OP_WALK };
enum { KT_CHUNK_LAST = KT_CUT + 1 };

struct kt_capture_op {
	u8 code, width;
	u16 parent, slot, offset;
	u32 size;
	s32 other;
};

struct kt_chunk {
	u16 from, length;
	u8 code, mark;
	u16 tag; // of an indirect capture
	u8 data[];
};

KT_MAP(kt_capture_ops, KT_ARRAY, u32, struct kt_capture_op, 1, KT_READ_ONLY);

// All that changes is here, in map memory, where the verifier does not track it.
struct kt_capture_work {
	u32 next; // the operation to run
	u32 step; // how far it has got, if it takes many turns
	u32 used, from;
	u64 faults;
	u64 address, size; // what it reads
	u64 root, count, live; // for an indirect capture: its struct, a number, and whether it is still wanted
	u16 slots[KT_CAPTURE_SLOTS]; // where chunks' data is in the record, or 0
	struct kt_path_work path;
#ifdef KT_WALKS
	struct kt_map_walk walk;
#endif
#ifdef KT_KEEPS_CONSUMED
	struct kt_copied copied[2 * KT_MAX_CONSUMED];
#endif
};

// KT_SOURCE is where the bytes of an address are read from; see args_consumed.h.
#ifdef KT_KEEPS_CONSUMED
#define KT_SOURCE(work, address) kt_in_copy((work)->copied, address)
#else
#define KT_SOURCE(work, address) (address)
#endif

struct kt_capture_run {
	struct kt_capture_work *work;
	u8 *record;
	u64 capacity;
};

KT_INLINE u64 kt_capture_word(const struct kt_capture_run *run, u64 offset)
{
	KT_PIN(offset);
	return offset < run->capacity ? *(u64 *)(run->record + offset) : 0;
}

KT_INLINE bool kt_op_is_path(const struct kt_capture_op *op)
{
	return op->code == KT_OP_PATH || op->code == KT_OP_DENTRY;
}

KT_INLINE void kt_capture_reckon_one(struct kt_capture_work *work, const struct kt_capture_op *op)
{
	u64 word = 0, operand = op->size | (u64)op->other << 32;
	switch (op->code) {
	case KT_OP_LOAD:
		work->live = !kt_read(&word, 8, KT_SOURCE(work, work->address + op->other));
		work->address = word & ~(u64)op->size;
		break;
	case KT_OP_COUNT:
		work->live = !kt_read(&word, kt_at_most(op->width, 8), KT_SOURCE(work, (op->size ? work->address : work->root) + op->other));
		work->count = word;
		break;
	case KT_OP_MASK:
		work->count = work->count >> (op->width & 63) & op->size;
		break;
	case KT_OP_SKIP:
		work->address = op->size ? work->root : work->address + work->count;
		break;
	case KT_OP_SPAN:
		work->count = (work->count - work->address) / op->size;
		break;
	case KT_OP_LESS:
	case KT_OP_LEAST:
		work->live = !kt_read(&word, 8, work->address + op->other) && (op->code == KT_OP_LEAST || work->count > word);
		work->count = op->code == KT_OP_LESS ? work->count - word : work->count < word ? work->count : word;
		break;
	case KT_OP_TASK:
		work->address = bpf_get_current_task();
		break;
	case KT_OP_INDEX:
		work->live = work->count < (u32)kt_kread(work->address + op->size);
		if (work->live) // a read that faults costs microseconds
			work->address = kt_kread(kt_kread(work->address + op->other) + 8 * work->count);
		break;
#ifdef KT_WALKS
	case KT_OP_SET_WALK:
		work->walk.settings[op->width % 8] = operand;
		kt_map_walk_begin(&work->walk, work->address, work->count);
		break;
#endif
	default:
		work->live = (work->count == operand) == (op->code == KT_OP_WHEN);
	}
}

// kt_capture_reckon runs some of the operations that lead from a root up to an indirect capture.
KT_GLOBAL int kt_capture_reckon(struct kt_capture_work *work)
{
	enum { most = 8 };
#pragma nounroll
	for (int i = 0; work && i < most; i++) {
		u32 next = work->next; // 6.1 takes no key from a global function's argument
		const struct kt_capture_op *op = bpf_map_lookup_elem(&kt_capture_ops, &next);
		if (!op || op->code <= KT_OP_ROOT || op->code == KT_OP_WALK)
			break;
		if (work->live)
			kt_capture_reckon_one(work, op);
		work->next++;
	}
	return 0;
}

// kt_capture_has reports whether an operation's place is in the record, and sets work->from to it.
KT_INLINE bool kt_capture_has(const struct kt_capture_run *run, const struct kt_capture_op *op, u32 base)
{
	run->work->from = base + op->offset;
	return !op->parent || op->offset < (u16)(kt_capture_word(run, base - 8ULL) >> 16);
}

// kt_capture_root starts an indirect capture at a struct: where it is if a pointer has led to it, since only its start may have been read, or else at its copy.
KT_INLINE void kt_capture_root(const struct kt_capture_run *run, const struct kt_capture_op *op)
{
	struct kt_capture_work *work = run->work;
	u32 base = work->slots[op->parent % KT_CAPTURE_SLOTS];
	work->live = kt_capture_has(run, op, base);
	u64 header = kt_capture_word(run, base - 8ULL);
	u64 start = (u8)(header >> 32) == KT_OP_READ ? kt_capture_word(run, (u16)header) : kt_address_of(run->record) + base;
	work->address = work->root = start + op->offset;
#ifdef KT_WALKS
	work->walk.cut = 0;
#endif
}

// kt_capture_aim_indirect is kt_capture_aim for an indirect capture, whose offset is the size of an element if it has many.
KT_INLINE bool kt_capture_aim_indirect(struct kt_capture_work *work, const struct kt_capture_op *op, struct kt_chunk *chunk)
{
	bool is_null = work->address + 4095 <= 4095;
	chunk->tag = op->parent;
	work->address += op->other;
	work->size = op->size;
#ifdef KT_WALKS
	chunk->mark = work->walk.cut ? KT_CUT : KT_WHOLE;
#endif
	if (op->offset && work->count > op->size / op->offset)
		chunk->mark = KT_CUT;
	else if (op->offset)
		work->size = work->count * op->offset;
	return work->live && (!is_null || op->offset);
}

// kt_capture_aim works out what an operation reads in this turn, and reports whether it reads anything.
KT_INLINE bool kt_capture_aim(const struct kt_capture_run *run, const struct kt_capture_op *op, struct kt_chunk *chunk)
{
	struct kt_capture_work *work = run->work;
	u32 base = work->slots[op->parent % KT_CAPTURE_SLOTS], step = work->step;
	work->step = 0;
	if (op->code == KT_OP_INDIRECT)
		return kt_capture_aim_indirect(work, op, chunk);
	if (!kt_capture_has(run, op, base))
		return 0;
	work->address = kt_capture_word(run, work->from);
	work->size = op->size;

	if (op->code == KT_OP_DATA_LOC || op->code == KT_OP_REL_LOC) {
		u32 locator = work->address;
		work->address = kt_capture_word(run, op->other) + (locator & 0xffff) + (op->code == KT_OP_REL_LOC ? op->offset + 4 : 0);
		work->size = locator >> 16;
		return 1;
	}
	if (work->address + 4095 <= 4095) // NULL, or an error code
		return op->code == KT_OP_READ && op->width;

	if (op->code == KT_OP_COUNTED) {
		u32 unused_bits = (64 - 8 * op->width) & 63;
		work->size = kt_capture_word(run, base + op->other) << unused_bits >> unused_bits;
		if (work->size > op->size) {
			work->size = op->size;
			chunk->mark = KT_CUT;
		}
	} else if (op->code == KT_OP_ARGV) {
		u64 element = work->address + 8 * step;
		if (step >= KT_CAPTURE_STRINGS)
			return 0;
		if (kt_read(&work->address, 8, element)) {
			work->address = element; // reading it fails again, and is marked
		} else if (work->address) {
			work->step = step + 1;
		} else {
			chunk->mark = KT_CHUNK_LAST;
			work->size = 0;
		}
	} else if (kt_op_is_path(op)) {
		if (!step)
			kt_path_begin(&work->path, op->code == KT_OP_PATH ? kt_capture_word(run, base + op->other) : 0, work->address);
		if (step < KT_PATH_MAX && kt_path_step(&work->path)) {
			work->step = step + 1;
			return 0;
		}
		if (work->path.mark == KT_FAULT)
			return 0;
		chunk->mark = work->path.mark;
		work->size = (work->path.end - work->path.start) & (2 * KT_PATH_MAX - 1);
		work->address = kt_path_end(&work->path, 0) - work->size;
	}
	return 1;
}

// kt_capture_read fills a chunk, and returns the length of its data or an error.
KT_INLINE long kt_capture_read(struct kt_capture_work *work, const struct kt_capture_op *op, struct kt_chunk *chunk, u64 room)
{
	u64 size = work->size;
	if (room > KT_CAPTURE_READ)
		room = KT_CAPTURE_READ;
	if (!size)
		return 0;
	if (op->code == KT_OP_STRING || op->code == KT_OP_ARGV) {
		// One byte more tells a string that just fits from one that is longer.
		size = size < room ? size + 1 : room;
		KT_PIN(size);
		if (size > KT_CAPTURE_READ)
			return -1;
		long read = kt_read_text(chunk->data, size, work->address);
		if (read != size)
			return read > 0 ? read - 1 : read; // older kernels do not count the NUL of an empty string
		chunk->mark = KT_CUT;
		return read - 2;
	}
	if (size > room) {
		if (kt_op_is_path(op))
			work->address += size - room;
		size = room;
		chunk->mark = KT_CUT;
	}
	KT_PIN(size);
	if (size > KT_CAPTURE_READ)
		return -1;
	if (!kt_read(chunk->data, size, KT_SOURCE(work, work->address)))
		return size;
	u64 shorter = (u8)op->other;
	if (op->code != KT_OP_READ || !shorter || shorter > room)
		return -1;
	return kt_read(chunk->data, shorter, work->address) ? -1 : shorter;
}

// kt_capture_fault fills a chunk that could not be read, and returns the length of its data.
KT_INLINE u64 kt_capture_fault(const struct kt_capture_run *run, const struct kt_capture_op *op, struct kt_chunk *chunk)
{
	struct kt_capture_work *work = run->work;
	struct kt_origin *origin = (struct kt_origin *)chunk->data;
	origin->address = work->address;
	origin->size = work->size;
	origin->mark = chunk->mark;
	chunk->mark = KT_FAULT;
	work->faults++;

	// User space can fill in a value, but cannot follow the pointers in it.
	bool has_pointers = op->slot || (op->code == KT_OP_ARGV && !work->step);
	if (has_pointers || work->used + sizeof(*chunk) + sizeof(*origin) + 8 > run->capacity || !kt_origin_find(origin))
		return sizeof(origin->address);
	return sizeof(*origin);
}

// KT_CAPTURE_FORGET makes clang load values again, so that the verifier's paths before and after it do not multiply.
#define KT_CAPTURE_FORGET() asm volatile("" ::: "memory")

KT_STATIC long kt_capture_turn(u32 index, const struct kt_capture_run *run)
{
	struct kt_capture_work *work = run->work;
	const struct kt_capture_op *op = bpf_map_lookup_elem(&kt_capture_ops, &work->next);
	if (!op || op->code == KT_OP_END)
		return 1;
	if (op->code == KT_OP_JUMP) {
		work->next = op->size;
		return 0;
	}
#ifdef KT_WALKS
	if (op->code == KT_OP_WALK) {
		if (!work->live || !kt_map_walk_step(&work->walk))
			work->next++;
		work->address = kt_address_of(work->walk.entries);
		work->count = work->walk.found;
		return 0;
	}
#endif
	if (op->code > KT_OP_INDIRECT) {
		if (op->code == KT_OP_ROOT) {
			kt_capture_root(run, op);
			work->next++;
		}
		kt_capture_reckon(work);
		return 0;
	}
	u64 used = work->used;
	KT_PIN(used);
	if (used > run->capacity - 3 * 8) // a header, a word and the trailer
		return 1;
	struct kt_chunk *chunk = (struct kt_chunk *)(run->record + used);
	*(u64 *)chunk = 0;

	u16 kept = 0;
	if (kt_capture_aim(run, op, chunk)) {
		KT_CAPTURE_FORGET();
		u64 length = kt_capture_read(work, op, chunk, (run->capacity - work->used - 2 * 8) & ~7ull);
		KT_PIN(length);
		if (length > KT_CAPTURE_READ && op->code == KT_OP_INDIRECT && op->width) {
			goto done; // the struct's pointer is not in use
		} else if (length > KT_CAPTURE_READ) {
			length = kt_capture_fault(run, op, chunk);
		} else {
			*(u64 *)(chunk->data + length) = 0;
			kept = work->used + sizeof(*chunk);
		}
		chunk->from = work->from;
		chunk->length = length;
		chunk->code = op->code;
		work->used += sizeof(*chunk) + (length + 7) / 8 * 8;
	}
done:
	KT_CAPTURE_FORGET();
	if (op->slot)
		work->slots[op->slot % KT_CAPTURE_SLOTS] = kept;
	if (!work->step)
		work->next++;
	return 0;
}

// kt_capture runs a plan on a record of which used bytes are filled, and returns
// the new length. It ends the record with the offset of the first chunk and the number of faults.
// copied is the kt_copied of a return probe, or NULL.
KT_INLINE u32 kt_capture(struct kt_capture_work *work, void *record, u32 capacity, u32 used, u32 plan, const void *copied)
{
#ifdef KT_KEEPS_CONSUMED
	__builtin_memcpy(work->copied, copied ? (const struct kt_copied *)copied : kt_nothing_consumed.copied, sizeof(work->copied));
#endif
	struct kt_capture_run run = { work, record, capacity };
	work->next = plan;
	work->step = 0;
	work->faults = 0;
	work->used = used;
	work->slots[0] = 0;
	u64 trailer = KT_CAPTURE_MAGIC | (u64)used << 32;
	bpf_loop(1 << 16, kt_capture_turn, &run, 0);

	u64 end = work->used;
	KT_PIN(end);
	if (end > capacity - 8)
		return capacity;
	*(u64 *)((u8 *)record + end) = trailer | work->faults << 48;
	return end + 8;
}
