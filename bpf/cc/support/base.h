// What every program needs. No system header is included: that keeps clang fast.

typedef signed char s8;
typedef unsigned char u8;
typedef short s16;
typedef unsigned short u16;
typedef int s32;
typedef unsigned int u32;
typedef long long s64;
typedef unsigned long long u64;
typedef _Bool bool;
enum { false, true };

#define SEC(name) __attribute__((section(name), used))
#define KT_INLINE static inline __attribute__((always_inline, unused))
#define KT_STATIC static __attribute__((noinline, unused))
// The verifier checks a global function once, whatever calls it, and takes its pointers to be perhaps null.
#define KT_GLOBAL __attribute__((noinline))
// A constant that the runtime sets before the verifier sees it.
#define KT_CONSTANT const volatile u64
#define KT_HELPER(number, result, name, ...) static result (*const name)(__VA_ARGS__) __attribute__((unused)) = (void *)number

#define KT_MAP(name, kind, key_type, value_type, entries, flags) \
	struct {                                                 \
		int (*type)[kind];                               \
		key_type *key;                                   \
		value_type *value;                               \
		int (*max_entries)[entries];                     \
		int (*map_flags)[flags];                         \
	} name SEC(".maps")

enum { KT_HASH = 1, KT_ARRAY = 2, KT_PERF_EVENT_ARRAY = 4, KT_PERCPU_ARRAY = 6, KT_LRU_HASH = 9, KT_RINGBUF = 27 };
enum { KT_NO_PREALLOC = 1, KT_READ_ONLY = 1 << 7, KT_MMAPABLE = 1 << 10 };

KT_HELPER(1, void *, bpf_map_lookup_elem, void *map, const void *key);
KT_HELPER(2, long, bpf_map_update_elem, void *map, const void *key, const void *value, u64 flags);
KT_HELPER(3, long, bpf_map_delete_elem, void *map, const void *key);
KT_HELPER(8, u32, bpf_get_smp_processor_id, void);
KT_HELPER(14, u64, bpf_get_current_pid_tgid, void);
KT_HELPER(16, long, bpf_get_current_comm, void *dst, u32 size);
KT_HELPER(35, u64, bpf_get_current_task, void);
KT_HELPER(112, long, bpf_probe_read_user, void *dst, u32 size, u64 address);
KT_HELPER(113, long, bpf_probe_read_kernel, void *dst, u32 size, u64 address);
KT_HELPER(114, long, bpf_probe_read_user_str, void *dst, u32 size, u64 address);
KT_HELPER(115, long, bpf_probe_read_kernel_str, void *dst, u32 size, u64 address);
KT_HELPER(125, u64, bpf_ktime_get_boot_ns, void);
KT_HELPER(130, long, kt_ringbuf_output, void *ring, void *data, u64 size, u64 flags);
KT_HELPER(158, void *, kt_get_current_task_btf, void);
KT_HELPER(181, long, bpf_loop, u32 times, void *callback, void *state, u64 flags);
KT_HELPER(173, u64, kt_get_func_ip, void *ctx);
KT_HELPER(175, void *, kt_task_pt_regs, void *task);
#define KT_MAX_ITERATIONS (1 << 23)

// KT_RELOC is a value that the runtime fills in for each site; see bpf/object/relocations.go.
#define KT_RELOC_MAGIC 0x6b74726f00000000
#define KT_RELOC(number)                                                                    \
	({                                                                                 \
		u64 kt_relocation;                                                               \
		asm volatile("%0 = %1 ll" : "=r"(kt_relocation) : "i"(KT_RELOC_MAGIC | (number))); \
		kt_relocation;                                                                   \
	})

enum {
	KT_IN_USER_ENTRY = 1,
	KT_IN_USER_CODE = 2,
	KT_IN_RETURN = 4,
	KT_IN_TRAMPOLINE = 8,
	KT_IN_SAMPLE = 16,
	KT_IN_HARDWARE = 32,
	KT_AT_EXIT = 1 << 10,
	KT_IN_MIRROR = 1 << 15,
};
enum { KT_RELOC_CONTEXT = 1, KT_RELOC_TAG_BITS = 15, KT_RELOC_SHORTCUT = 56 };
#define KT_CONTEXT KT_RELOC(KT_RELOC_CONTEXT)

// KT_PIN keeps clang from using another copy of x, so that a bounds check on x
// is the one that the verifier sees.
#define KT_PIN(x) asm volatile("" : "+r"(x))

// kt_at_most is in assembly, since clang may test one copy of a value and pass on another, whose bounds the verifier does not know.
KT_INLINE u64 kt_at_most(u64 value, u64 limit)
{
	asm volatile("if %0 <= %1 goto +1\n%0 = %1" : "+r"(value) : "r"(limit));
	return value;
}

enum { KT_DORMANT, KT_LIVE, KT_EXITED };
volatile u32 kt_state;
volatile u32 kt_exit_code;

KT_INLINE void kt_exit(u32 code)
{
	// A later exit() must not hide a failure.
	if (code)
		kt_exit_code = code;
	kt_state = KT_EXITED;
}

// A zero that the verifier cannot see through. Before 6.7 it checks a loop's
// callback once, and would take a known starting value for the result.
volatile u64 kt_unknown_zero;

// The start of a value whose length varies; see bpf/object/layout.go.
struct kt_blob {
	u32 length;
	u32 mark;
	u64 words[];
};
enum { KT_WHOLE, KT_FAULT, KT_CUT };

// kt_address_of turns a pointer into a number, on which the verifier allows any arithmetic.
KT_INLINE u64 kt_address_of(const void *pointer)
{
	u64 address = (u64)pointer;
	asm volatile("%0 = -%0\n%0 = -%0" : "+r"(address));
	return address;
}

// The kernel's half of the address space is the upper one on x86-64 and arm64. There a pointer's top byte may be a tag.
KT_INLINE bool kt_in_kernel(u64 address)
{
	u64 tag = KT_RELOC(KT_RELOC_TAG_BITS);
	return tag ? (s64)(kt_address_of((void *)address) << tag) < 0 : (s64)address < 0;
}

// kt_untagged is for a user's address, which the kernel reads with its tag only if the process has asked for that.
KT_INLINE u64 kt_untagged(u64 address)
{
	u64 tag = KT_RELOC(KT_RELOC_TAG_BITS);
	return tag ? kt_address_of((void *)address) & ~0ULL >> tag : address;
}

// KT_USER is where some bytes of the traced process are read from; see mirror.h.
#ifdef KT_MIRRORS
u64 kt_mirrored(u64 address, u64 size);
#define KT_USER(address, size) (KT_CONTEXT & KT_IN_MIRROR ? kt_mirrored(kt_address_of((void *)kt_untagged(address)), size) : kt_untagged(address))
#else
#define KT_USER(address, size) kt_untagged(address)
#endif

KT_INLINE long kt_read(void *dst, u32 size, u64 address)
{
	return kt_in_kernel(address) ? bpf_probe_read_kernel(dst, size, address) : bpf_probe_read_user(dst, size, KT_USER(address, size));
}

// kt_read_text gives the bytes written, with the NUL, or an error.
KT_INLINE long kt_read_text(void *dst, u32 size, u64 address)
{
	if (kt_in_kernel(address))
		return bpf_probe_read_kernel_str(dst, size, address);
	// Before 6.15 an empty string counts as no bytes.
	return bpf_probe_read_user_str(dst, size, KT_USER(address, size)) ?: 1;
}

// kt_kread reads a word of the kernel's own, and gives 0 if it cannot.
KT_INLINE u64 kt_kread(u64 address)
{
	u64 word;
	bpf_probe_read_kernel(&word, sizeof(word), address);
	return word;
}
