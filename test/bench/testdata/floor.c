// What someone who knows BPF would write for the rows on added time. It counts no
// losses, cuts strings at 64 bytes, and keeps each CPU's counts apart.

typedef unsigned int u32;
typedef unsigned long long u64;

#define SEC(name) __attribute__((section(name), used))
#define MAP(name, kind, key_type, entries)   \
	struct {                             \
		int (*type)[kind];           \
		int (*max_entries)[entries]; \
		key_type *key;               \
		u64 *value;                  \
	} name SEC(".maps")

static void *(*const lookup)(void *map, const void *key) = (void *)1;
static long (*const update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static u64 (*const pid_tgid)(void) = (void *)14;
static long (*const get_comm)(void *dst, u32 size) = (void *)16;
static long (*const output)(void *ctx, void *map, u64 flags, void *data, u64 size) = (void *)25;
static long (*const read_user_str)(void *dst, u32 size, u64 address) = (void *)114;
static u64 (*const boot_time)(void) = (void *)125;

enum { PERF_EVENT_ARRAY = 4, PERCPU_HASH = 5, PERCPU_ARRAY = 6, NOEXIST = 1 };

struct sys_enter {
	u64 *registers;
	u64 number;
};
struct name {
	char text[16];
};
struct path {
	char text[64];
};

struct record {
	u64 time, kind, ids;
	struct name name;
	u64 fd, count, pos;
};

// The words say which saved registers hold those arguments.
const volatile u32 target, pwrite_number, fd_word, buf_word, count_word, pos_word;
struct {
	int (*type)[PERF_EVENT_ARRAY];
	u32 *key, *value;
} rings SEC(".maps");
MAP(count_map, PERCPU_HASH, struct name, 4096);
MAP(hist_map, PERCPU_ARRAY, u32, 65);
MAP(str_map, PERCPU_HASH, struct path, 4096);

static inline __attribute__((always_inline)) int is_wanted(struct sys_enter *call)
{
	return call->number == pwrite_number && pid_tgid() >> 32 == target;
}

static inline __attribute__((always_inline)) void add(void *map, const void *key)
{
	u64 one = 1, *count = lookup(map, key);
	if (count)
		++*count;
	else
		update(map, key, &one, NOEXIST);
}

SEC("tp_btf/sys_enter") int count(struct sys_enter *call)
{
	struct name name = {};
	if (is_wanted(call) && !get_comm(&name, sizeof(name)))
		add(&count_map, &name);
	return 0;
}

SEC("tp_btf/sys_enter") int hist(struct sys_enter *call)
{
	if (!is_wanted(call))
		return 0;
	u64 rest = call->registers[pos_word];
	u32 bucket = rest != 0;
#pragma unroll
	for (u32 half = 32; half; half /= 2) {
		u32 shift = (rest >> half != 0) * half;
		rest >>= shift;
		bucket += shift;
	}
	add(&hist_map, &bucket);
	return 0;
}

SEC("tp_btf/sys_enter") int str(struct sys_enter *call)
{
	struct path path = {};
	if (is_wanted(call) && read_user_str(&path, sizeof(path), call->registers[buf_word]) > 0)
		add(&str_map, &path);
	return 0;
}

SEC("tp_btf/sys_enter") int send(struct sys_enter *call)
{
	const u64 this_cpu = 0xffffffff;
	if (!is_wanted(call))
		return 0;
	u64 *saved = call->registers;
	struct record record = {boot_time(), 0, pid_tgid(), .fd = (u32)saved[fd_word], saved[count_word], saved[pos_word]};
	get_comm(&record.name, sizeof(record.name));
	output(call, &rings, this_cpu, &record, sizeof(record));
	return 0;
}

char floor_license[] SEC("license") = "Dual BSD/GPL";
