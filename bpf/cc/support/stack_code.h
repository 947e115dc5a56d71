#include "digest.h"
#include "stack_unwinder.h"

// From an address to its mapping, its file and that file's table.

KT_CONSTANT kt_offsetof__mm_struct__context__vdso, kt_offsetof__mm_struct__exe_file;
KT_CONSTANT kt_offsetof__mm_struct__start_code, kt_offsetof__mm_struct__end_code, kt_offsetof__mm_struct__mm_users, kt_offsetof__mm_struct__task_size;
KT_CONSTANT kt_offsetof__mm_struct__mmap_lock;
KT_CONSTANT kt_offsetof__vm_area_struct__vm_flags, kt_offsetof__vm_area_struct__vm_pgoff, kt_offsetof__vm_area_struct__vm_file;
KT_CONSTANT kt_offsetof__file__f_inode, kt_offsetof__super_block__s_dev;
KT_CONSTANT kt_offsetof__inode__i_ino, kt_offsetof__inode__i_generation, kt_offsetof__inode__i_sb, kt_offsetof__inode__i_size;
// The time of an inode's last change has had three names, so the runtime finds it.
KT_CONSTANT kt_ctime_seconds, kt_ctime_nanoseconds;
KT_CONSTANT kt_page_shift;

// What user space is told of a mapping, once for each process. The kernel's own
// sideband records miss a setuid program, and code that mremap has moved.
struct kt_mapping_report {
	u32 type, pid;
	u64 time, start, end, offset, inode, size;
	u32 device, generation;
};

// kt_find_table finds the table of the file with this inode, or of the vDSO if that is 0.
KT_GLOBAL int kt_find_table(struct kt_unwinder *u, u64 inode, u32 reports)
{
	const u32 nanoseconds = (1 << 30) - 1; // the kernel keeps a flag above them
	struct kt_unwind_shared *shared = kt_only(&kt_unwind_shared);
	if (!u || !shared)
		return 0;
	struct kt_code *code = &u->code;
	struct kt_mapping_report *report = (void *)u->node;
	u64 file = kt_table_seed;
	if (inode) {
		report->inode = KT_AT(inode, inode__i_ino);
		report->device = KT_AT(KT_AT(inode, inode__i_sb), super_block__s_dev);
		code->size = report->size = KT_AT(inode, inode__i_size);
		file = kt_mix(kt_mix(kt_mix(file, report->device), report->inode), report->size);
		file = kt_mix(file, kt_kread(inode + kt_ctime_seconds) << 30 | (kt_kread(inode + kt_ctime_nanoseconds) & nanoseconds));
	}
	code->file = file;
	code->table = KT_NOT_LOADED;
	volatile u64 *bucket = shared->files[file % KT_FILE_BUCKETS];
#pragma unroll
	for (int way = 0; way < KT_FILE_WAYS; way++) {
		u64 entry = bucket[way];
		if (!((entry ^ file) >> KT_TABLE_BITS))
			code->table = entry & ((1 << KT_TABLE_BITS) - 1);
	}

	u64 mapping = kt_mix(kt_mix(kt_mix(kt_mix(file, u->process + u->pid), code->start), code->end), code->bias);
	u64 *reported = &shared->reported[mapping % KT_REPORTED];
	if (!reports || *reported == mapping)
		return 0;
	report->type = KT_MAPPING_REPORT;
	report->pid = u->pid;
	report->time = bpf_ktime_get_boot_ns() & ~1ULL;
	report->start = code->start;
	report->end = code->end;
	report->offset = code->start - code->bias;
	report->generation = KT_AT(inode, inode__i_generation);
	if (!kt_ringbuf_output(&kt_unwind_ring, report, sizeof(*report), 0))
		*reported = mapping;
	else
		u->layout = 0;
	return 0;
}

// A table is these words, then where each page's rows start, the rows and the rules.
enum { KT_TABLE_FIRST_PAGE, KT_TABLE_PAGES, KT_TABLE_RULES, KT_TABLE_CODE_OFFSET, KT_TABLE_INTERPRETER, KT_TABLE_HEADER };
#define KT_TABLE_WORD(tables, index) (tables)->words[(index) & kt_table_mask]

// A tree that is being changed can seem to lack an address. Another thread may be at it, or this one, under an interrupt.
KT_INLINE bool kt_may_be_remapping(u64 mm)
{
	const u64 write_locked = 1; // in the count, which a rw_semaphore starts with
	return (u32)KT_AT(mm, mm_struct__mm_users) > 1 || KT_AT(mm, mm_struct__mmap_lock) & write_locked;
}

// kt_find_code fills u->code for an address, or else returns why the walk ends there.
KT_GLOBAL int kt_find_code(struct kt_unwinder *u, u64 address)
{
	const u64 executable = 4, huge_pages = 0x400000, lowest = 1 << 16;
	struct kt_table_words *tables = kt_only(&kt_tables);
	if (!u || !tables)
		return KT_END_BUSY;
	struct kt_code *code = &u->code;
#pragma unroll
	for (int i = 0; i < KT_RECENT_CODE; i++) {
		if (address - u->recent[i].start < u->recent[i].end - u->recent[i].start) {
			*code = u->recent[i];
			return 0;
		}
	}
	if (!kt_find_area(&u->search, address))
		return KT_END_BUSY;
	u64 area = u->value, flags = KT_AT(area, vm_area_struct__vm_flags), file = KT_AT(area, vm_area_struct__vm_file);
	if (!area && !u->guessed && kt_may_be_remapping(u->mm) && address - lowest < KT_AT(u->mm, mm_struct__task_size))
		return KT_END_BUSY;
	if (!area || !(flags & executable))
		return KT_END_NOT_CODE;
	code->start = code->bias = KT_AT(area, vm_area_struct__vm_start);
	code->end = KT_AT(area, vm_area_struct__vm_end);
	code->table = KT_NO_TABLE;
	code->file = 0;
	if (file && !(flags & huge_pages)) {
		code->bias -= KT_AT(area, vm_area_struct__vm_pgoff) << kt_page_shift;
		kt_find_table(u, KT_AT(file, file__f_inode), true);
	} else if (code->start == KT_AT(u->mm, mm_struct__context__vdso)) {
		kt_find_table(u, 0, false);
	} else if (address >= KT_AT(u->mm, mm_struct__start_code) && address < KT_AT(u->mm, mm_struct__end_code)) {
		// The program has put a copy of its code in place of the file's, as for huge pages.
		kt_find_table(u, KT_AT(KT_AT(u->mm, mm_struct__exe_file), file__f_inode), false);
		code->bias = KT_AT(u->mm, mm_struct__start_code) - KT_TABLE_WORD(tables, code->table + KT_TABLE_CODE_OFFSET);
	}
	u->recent[u->next_recent++ % KT_RECENT_CODE] = *code;
	return 0;
}

// A row is an offset within its page, and then the number of its rule.
enum { KT_ROW_PAGE_BITS = 12, KT_ROW_RULE_BITS = 20, KT_RULE_WORDS = sizeof(struct kt_rule) / 4 };

// kt_copy_rule fills u->rule from a word of the tables, or with no rule if that is 0.
KT_INLINE void kt_copy_rule(struct kt_unwinder *u, const struct kt_table_words *tables, u64 word)
{
	u->rule = *(struct kt_rule *)&KT_TABLE_WORD(tables, word);
	if (!word)
		u->rule.kind = KT_NO_RULE;
}

// kt_find_rule fills u->rule for an address in u->code, and returns the word at which it has found it, or 0.
KT_GLOBAL int kt_find_rule(struct kt_unwinder *u, u64 address)
{
	const u32 rule_mask = (1 << KT_ROW_RULE_BITS) - 1;
	struct kt_table_words *tables = kt_only(&kt_tables);
	if (!u || !tables)
		return 0;
	u64 table = u->code.table, offset = address - u->code.bias;
	u64 page = (offset >> KT_ROW_PAGE_BITS) - KT_TABLE_WORD(tables, table + KT_TABLE_FIRST_PAGE);
	u->rule.kind = KT_NO_RULE;
	if (table <= KT_NO_TABLE || page >= KT_TABLE_WORD(tables, table + KT_TABLE_PAGES))
		return 0;
	// The row before a page's first still holds at its start. There is no branch on the data, for the verifier's sake.
	u64 first = KT_TABLE_WORD(tables, table + KT_TABLE_HEADER + page);
	u64 row = table + first - 1, left = KT_TABLE_WORD(tables, table + KT_TABLE_HEADER + page + 1) - first + 1;
	u64 key = (u32)(offset << KT_ROW_RULE_BITS) | rule_mask;
#pragma unroll
	for (int i = 0; i <= KT_ROW_PAGE_BITS; i++) {
		u64 half = left / 2;
		if (!half)
			break;
		s64 fits = KT_TABLE_WORD(tables, row + half) - key - 1;
		KT_PIN(fits);
		fits >>= 63;
		KT_PIN(fits);
		row += half & fits;
		left -= half;
	}
	u64 rule = table + KT_TABLE_WORD(tables, table + KT_TABLE_RULES) + KT_RULE_WORDS * (KT_TABLE_WORD(tables, row) & rule_mask);
	kt_copy_rule(u, tables, rule);
	return rule;
}

// Most stacks are made of addresses that have been seen before, in mappings that have not changed since.
// From Linux 6.4 on the kernel counts the changes, and then an address needs neither its mapping nor a search.
KT_CONSTANT kt_offsetof__mm_struct__mm_lock_seq;

KT_INLINE u64 kt_layout(const struct kt_unwinder *u, const struct kt_unwind_shared *shared, void *mm)
{
	if (kt_offsetof__mm_struct__mm_lock_seq == KT_NO_MEMBER)
		return 0;
	return kt_mix(kt_mix(kt_mix(kt_table_seed, u->mm), u->process), shared->evictions << 32 | KT_TYPED(u32, mm, mm_struct__mm_lock_seq));
}

KT_INLINE volatile struct kt_known_rule *kt_known_rule(struct kt_unwind_shared *shared, u64 key)
{
	return &shared->known[key >> (64 - KT_KNOWN_BITS)];
}

KT_INLINE bool kt_recall_rule(struct kt_unwinder *u, struct kt_unwind_shared *shared, const struct kt_table_words *tables, u64 address)
{
	u64 key = kt_mix(u->layout, address);
	volatile struct kt_known_rule *known = kt_known_rule(shared, key);
	u64 rule = known->rule;
	if (!u->layout || known->check != key + rule)
		return false;
	kt_copy_rule(u, tables, (u32)rule);
	u->files = kt_mix(u->files, rule >> 32);
	return true;
}

KT_INLINE void kt_remember_rule(struct kt_unwinder *u, struct kt_unwind_shared *shared, u64 address, u64 rule)
{
	u64 key = kt_mix(u->layout, address);
	rule |= u->code.file >> 32 << 32;
	if (u->layout)
		*kt_known_rule(shared, key) = (struct kt_known_rule){key + rule, rule};
}
