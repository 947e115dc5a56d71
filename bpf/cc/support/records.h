#include "args.h"
#include "counters.h"
#include "irq.h"
#include "task.h"
#include "values.h"

KT_HELPER(25, long, bpf_perf_event_output, void *ctx, void *map, u64 flags, void *data, u64 size);
#define KT_THIS_CPU 0xffffffffULL

// The runtime gives these an entry for each CPU.
#define KT_RINGS(name)                             \
	struct {                                   \
		int (*type)[KT_PERF_EVENT_ARRAY];  \
		int (*key_size)[sizeof(u32)];      \
		int (*value_size)[sizeof(u32)];    \
	} name SEC(".maps")

// The start of every record; see bpf/object/layout.go.
struct kt_header {
	u64 time;
	u32 site; // and in its top bits the context
	u16 record;
	u16 length;
	u32 pid;
	u32 tid;
	char comm[16];
};

// kt_length reads a record's length so far. Through memory, the verifier sees
// one unknown length, and not one for each path that led here.
KT_INLINE u64 kt_length(struct kt_header *header)
{
	return *(volatile u16 *)&header->length;
}

// kt_append adds the used part of a blob to a record, and gives its offset, or 0 if
// the record would pass capacity. There is room for the whole blob after capacity.
KT_STATIC u32 kt_append(struct kt_header *header, u64 capacity, const struct kt_blob *blob, u64 words)
{
	u64 at = kt_length(header), size = kt_blob_size(blob, words), end = at + size;
	KT_PIN(end);
	if (at > capacity || end > capacity)
		return 0;
	bpf_probe_read_kernel((char *)header + at, size, (u64)blob);
	header->length = end;
	return at;
}

// A CPU's flag is up from the time that a record is stamped until it is in the
// ring, and later records of other CPUs wait for it. Each has its own cache line.
struct kt_flag {
	volatile u32 up;
	u32 unused[15];
};
KT_MAP(kt_writing, KT_ARRAY, u32, struct kt_flag, 1, KT_MMAPABLE);

KT_INLINE void kt_set_writing(u32 up)
{
	u32 cpu = bpf_get_smp_processor_id();
	struct kt_flag *flag = bpf_map_lookup_elem(&kt_writing, &cpu);
	if (flag)
		flag->up = up;
}

// kt_stamp gives a record its time. It is global so that its branch does not multiply the verifier's paths.
KT_GLOBAL u64 kt_stamp(void)
{
	kt_set_writing(1);
	return bpf_ktime_get_boot_ns();
}

KT_GLOBAL int kt_sent(int error, u32 lost)
{
	kt_set_writing(0);
	if (error)
		kt_count(lost);
	return 0;
}

enum { KT_CONTEXT_SHIFT = 30, KT_RELOC_FEEDS_ON_OUTPUT = 60 };

// While a thread of ktrace writes the output, one of these is one more than its id.
volatile u32 kt_writers[2];

// kt_apart_from_writers is 0 for such a thread. It has no branch, which the verifier would follow at each record.
KT_INLINE u64 kt_apart_from_writers(u32 tid)
{
	return (u64)((tid + 1) ^ kt_writers[0]) * ((tid + 1) ^ kt_writers[1]);
}

// kt_send counts as own, unless that is negative, a record that ktrace's own output has caused.
KT_INLINE void kt_send(void *ctx, void *rings, struct kt_header *header, u16 record, u64 length, u64 time, u32 lost, s32 own)
{
	header->time = time;
	header->site = kt_site(ctx) | kt_irq_context() << KT_CONTEXT_SHIFT;
	header->record = record;
	header->length = length;
	if (kt_pid_namespace) {
		header->pid = kt_pid();
		header->tid = kt_tid();
	} else {
		u64 ids = bpf_get_current_pid_tgid();
		header->pid = ids >> 32;
		header->tid = ids;
	}
	if (own >= 0 && KT_RELOC(KT_RELOC_FEEDS_ON_OUTPUT) && !(kt_apart_from_writers(header->tid) | header->site >> KT_CONTEXT_SHIFT)) {
		kt_sent(1, own);
		return;
	}
	// Some kernels leave what follows the name as it was.
	kt_zero(header->comm, sizeof(header->comm));
	bpf_get_current_comm(header->comm, sizeof(header->comm));
	kt_sent(bpf_perf_event_output(ctx, rings, KT_THIS_CPU, header, length), lost);
}
