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
static long (*const read_user_str)(void *dst, u32 size, u64 address) = (void *)114;

enum { PERCPU_HASH = 5, PERCPU_ARRAY = 6, NOEXIST = 1 };

struct pwrite_args {
	u64 common, number, fd, buf, count, pos;
};
struct name {
	char text[16];
};
struct path {
	char text[64];
};

const volatile u32 target;
MAP(count_map, PERCPU_HASH, struct name, 4096);
MAP(hist_map, PERCPU_ARRAY, u32, 65);
MAP(str_map, PERCPU_HASH, struct path, 4096);

static inline __attribute__((always_inline)) void add(void *map, const void *key)
{
	u64 one = 1, *count = lookup(map, key);
	if (count)
		++*count;
	else
		update(map, key, &one, NOEXIST);
}

SEC("tracepoint") int count(struct pwrite_args *args)
{
	struct name name = {};
	if (pid_tgid() >> 32 == target && !get_comm(&name, sizeof(name)))
		add(&count_map, &name);
	return 1;
}

SEC("tracepoint") int hist(struct pwrite_args *args)
{
	if (pid_tgid() >> 32 != target)
		return 1;
	u64 rest = args->pos;
	u32 bucket = rest != 0;
#pragma unroll
	for (u32 half = 32; half; half /= 2) {
		u32 shift = (rest >> half != 0) * half;
		rest >>= shift;
		bucket += shift;
	}
	add(&hist_map, &bucket);
	return 1;
}

SEC("tracepoint") int str(struct pwrite_args *args)
{
	struct path path = {};
	if (pid_tgid() >> 32 == target && read_user_str(&path, sizeof(path), args->buf) > 0)
		add(&str_map, &path);
	return 1;
}

char floor_license[] SEC("license") = "Dual BSD/GPL";
