#include "areas.h"
#include "args.h"
#include "digest.h"

// The address of a program's global variable, in any probe. It counts from where the process has
// the variable's file, which its mappings tell, so a fork, an exec or a dlopen needs no word from user space.

KT_CONSTANT kt_page_size;
KT_CONSTANT kt_offsetof__task_struct__mm, kt_offsetof__mm_struct__start_code, kt_offsetof__mm_struct__total_vm, kt_offsetof__mm_struct__exec_vm;
KT_CONSTANT kt_offsetof__vm_area_struct__vm_file, kt_offsetof__vm_area_struct__vm_flags, kt_offsetof__vm_area_struct__vm_pgoff;
KT_CONSTANT kt_offsetof__file__f_inode, kt_offsetof__inode__i_ino, kt_offsetof__inode__i_size;
KT_CONSTANT kt_offsetof__task_struct__thread__fsbase, kt_offsetof__task_struct__thread__uw__tp_value;

// No process has memory here or far around, so a variable that is not there reads as a fault.
#define KT_NOWHERE 0x7f000000000000ULL
#define KT_ON_ARM64 (kt_offsetof__task_struct__thread__fsbase == 0xffffffff)

// See elffile.AccessModel.
enum { KT_DIRECT, KT_THROUGH_GOT, KT_LOCAL_EXEC, KT_INITIAL_EXEC, KT_LOCAL_DYNAMIC, KT_GENERAL_DYNAMIC, KT_DESCRIPTOR };

struct kt_global {
	struct kt_area_search search;
	// The file, and an offset in it that is code. found is the address of that in the process, or 0.
	u64 file, code, found;
	// next is the address that a scan has got to, and last the end of the range that holds that.
	u64 next, last;
	// What a scan leaves for later probes: where it found the file, or else how large the process was.
	struct kt_scanned {
		u64 found, size;
	} scanned;
};

KT_MAP(kt_scans, KT_LRU_HASH, u64, struct kt_scanned, 4096, 0);

// kt_area_has_code sets found if an area is the file's code.
KT_GLOBAL int kt_area_has_code(struct kt_global *g, u64 area)
{
	enum { VM_EXEC = 4 };
	if (!g || !area || !(KT_AT(area, vm_area_struct__vm_flags) & VM_EXEC))
		return 0;
	u64 file = KT_AT(area, vm_area_struct__vm_file), inode = file ? KT_AT(file, file__f_inode) : 0;
	if (!inode || (KT_AT(inode, inode__i_size) << 32 | (u32)KT_AT(inode, inode__i_ino)) != g->file)
		return 0;
	u64 start = KT_AT(area, vm_area_struct__vm_start), into = g->code - KT_AT(area, vm_area_struct__vm_pgoff) * kt_page_size;
	if (into >= KT_AT(area, vm_area_struct__vm_end) - start || KT_AT(area, vm_area_struct__vm_mm) != g->search.mm)
		return 0;
	g->found = start + into;
	return 1;
}

KT_INLINE bool kt_has_code_at(struct kt_global *g, u64 address)
{
	return address && kt_find_area(&g->search, address) && kt_area_has_code(g, g->search.value);
}

// kt_scan_level is kt_maple_child for next, and lowers last to the end of that child.
KT_GLOBAL int kt_scan_level(struct kt_global *g)
{
	enum { with_gaps = 3, most_pivots = 15 };
	if (!g)
		return 0;
	u64 pivots = ((g->search.value >> 3 & 15) == with_gaps ? kt_offsetof__maple_arange_64__slot : kt_offsetof__maple_range_64__slot) / 8 - 1;
	int is_node = kt_maple_child(&g->search, g->next);
#pragma nounroll
	for (u64 i = 0; i < most_pivots; i++) {
		KT_PIN(i);
		u64 pivot = g->search.node[1 + i % 16];
		if (i >= pivots || !pivot)
			break;
		if (pivot >= g->next) {
			g->last = pivot;
			break;
		}
	}
	return is_node;
}

// kt_scan_turn looks at one area, or at the gap before it.
KT_STATIC long kt_scan_turn(u32 index, struct kt_global **state)
{
	enum { most_levels = 8 };
	struct kt_global *g = *state;
	g->last = -1;
	g->search.value = KT_AT(g->search.mm, mm_struct__mm_mt__ma_root);
#pragma nounroll
	for (int level = 0; level < most_levels && kt_scan_level(g); level++)
		;
	g->next = g->last + 1;
	return kt_at_most(kt_area_has_code(g, g->search.value) || !g->next, 1);
}

// kt_find_file sets found. The file is most often the one that has the probe, or else the program.
KT_GLOBAL int kt_find_file(struct kt_global *g, u64 ip)
{
	enum { most_turns = 1 << 17 };
	if (!g)
		return 0;
	u64 mm = g->search.mm;
	g->found = 0;
	if (!mm || kt_has_code_at(g, ip))
		return 0;
	u64 program = KT_AT(mm, mm_struct__start_code), key = kt_mix(kt_mix(mm, program), g->file);
	struct kt_scanned *earlier = bpf_map_lookup_elem(&kt_scans, &key);
	if (kt_has_code_at(g, earlier ? earlier->found : program))
		return 0;
	g->scanned.size = KT_AT(mm, mm_struct__total_vm) << 24 ^ KT_AT(mm, mm_struct__exec_vm);
	if (earlier && !earlier->found && earlier->size == g->scanned.size)
		return 0;
	g->next = 1;
	struct kt_global *state = g;
	bpf_loop(most_turns, kt_scan_turn, &state, 0);
	struct kt_scanned scanned = {g->found, g->scanned.size};
	bpf_map_update_elem(&kt_scans, &key, &scanned, 0);
	return 0;
}

// kt_user_word gives 0 for a word that cannot be read.
KT_GLOBAL u64 kt_user_word(u64 address)
{
	u64 word;
	kt_read(&word, sizeof(word), address);
	return word;
}

#define KT_UNKNOWN_GENERATION (-1ULL)

// dlclose leaves a module's block in each thread's vector, and the next module gets its number. Such a vector is of
// an earlier generation than that module. x86-64's __tls_get_addr starts by loading the loader's count of generations,
// and the list of modules lies a few words before that. An entry counts only if it is for this very file.
KT_GLOBAL u64 kt_module_generation(u64 get_addr, u64 module, u64 bias)
{
	const u64 endbr64 = 0xfa1e0ff3, load_vector = 0x825148b4864, load_count = 0x058b4800, entry = 16;
	enum { nearest = 4, farthest = 8, most_lists = 4 };
	get_addr += (u32)kt_user_word(get_addr) == endbr64 ? 4 : 0;
	u64 second = kt_user_word(get_addr + 8);
	if (kt_user_word(get_addr) != load_vector || (u32)second != load_count)
		return KT_UNKNOWN_GENERATION;
	u64 count = get_addr + 16 + ((s64)second >> 32);
#pragma nounroll
	for (u64 back = nearest; back < farthest; back++) {
		u64 list = kt_user_word(count - 8 * back), index = module;
#pragma nounroll
		for (int i = 0; i < most_lists; i++) {
			u64 length = kt_user_word(list);
			if (index < length)
				break;
			index -= length;
			list = kt_user_word(list + 8);
		}
		if (kt_user_word(kt_user_word(list + entry + index * entry + 8)) == bias)
			return kt_user_word(list + entry + index * entry);
	}
	return KT_UNKNOWN_GENERATION;
}

// kt_in_module finds a place in a module's thread-local block, by glibc's vector. A thread has no block until it uses the module.
KT_INLINE u64 kt_in_module(u64 thread, u64 module, u64 offset, u64 generation)
{
	const u64 entry = 16, unallocated = -1, at_start = 1;
	u64 vector = kt_user_word(KT_ON_ARM64 ? thread : thread + 8), seen = kt_user_word(vector);
	// The modules that a program starts with are never closed.
	if (!module || module > kt_user_word(vector - entry) || (generation == KT_UNKNOWN_GENERATION ? seen > at_start : generation > seen))
		return KT_NOWHERE;
	u64 block = kt_user_word(vector + module * entry);
	return block && block != unallocated ? block + offset : KT_NOWHERE;
}

KT_GLOBAL u64 kt_thread_local(u64 task, u64 model, u64 slot, u64 offset, u64 generation)
{
	const u64 farthest = 1 << 22;
	u64 thread = kt_kread(task + (KT_ON_ARM64 ? kt_offsetof__task_struct__thread__uw__tp_value : kt_offsetof__task_struct__thread__fsbase));
	if (!thread)
		return KT_NOWHERE;
	if (model == KT_LOCAL_EXEC)
		return thread + offset;
	u64 first = kt_user_word(slot);
	if (!first) // the loader has yet to fill it
		return KT_NOWHERE;
	if (model == KT_INITIAL_EXEC)
		return thread + first + offset;
	if (model == KT_LOCAL_DYNAMIC)
		return kt_in_module(thread, first, offset, generation);
	u64 second = kt_user_word(slot + 8);
	if (model == KT_GENERAL_DYNAMIC)
		return kt_in_module(thread, first, second, generation);
	// A descriptor has a distance from the thread pointer, or else the address of a module's number, an offset and a generation.
	if (KT_ON_ARM64 ? second - 1 < farthest : (s64)second < 0)
		return thread + second + offset;
	return kt_in_module(thread, kt_user_word(second), kt_user_word(second + 8) + offset, kt_user_word(second + 16));
}

// kt_global takes the offset and the address of some of the file's code, and an elffile.Access.
KT_INLINE u64 kt_global(void *ctx, struct kt_global *g, u64 task, u64 file, u64 code, u64 linked, u64 model, u64 slot, s64 offset, u64 get_addr)
{
	g->search.mm = KT_AT(task, task_struct__mm);
	g->file = file;
	g->code = code;
	kt_find_file(g, KT_CONTEXT & KT_IN_USER_CODE ? KT_FIELD(ctx, KT_RELOC_IP) : 0);
	if (!g->found)
		return KT_NOWHERE;
	u64 bias = g->found - linked;
	if (model == KT_DIRECT)
		return bias + offset;
	if (model == KT_THROUGH_GOT)
		return kt_user_word(bias + slot) ?: KT_NOWHERE;
	u64 generation = get_addr ? kt_module_generation(kt_user_word(bias + get_addr), kt_user_word(bias + slot), bias) : KT_UNKNOWN_GENERATION;
	return kt_thread_local(task, model, bias + slot, offset, generation);
}
