#include "task.h"

KT_CONSTANT kt_offsetof__pid_namespace__idr__idr_rt__xa_head;
KT_CONSTANT kt_offsetof__xa_node__shift;
KT_CONSTANT kt_offsetof__xa_node__slots;
KT_CONSTANT kt_offsetof__pid__tasks;
KT_CONSTANT kt_offsetof__task_struct__comm;
KT_CONSTANT kt_offsetof__task_struct__pid_links;

// kt_task_of finds a task by its id in ktrace's pid namespace, or gives 0. It walks the
// namespace's radix tree, since the kernel's own bpf_task_from_pid is not open to most probes.
__attribute__((noinline)) u64 kt_task_of(u64 id)
{
	const u64 node_tag = 2, slot_bits = 6, most_levels = 6;
	u64 namespace = kt_kread(kt_upid(bpf_get_current_task()) + kt_offsetof__upid__ns);
	u64 entry = kt_kread(namespace + kt_offsetof__pid_namespace__idr__idr_rt__xa_head);
	for (u32 level = 0; level < most_levels && (entry & 3) == node_tag; level++) {
		u64 node = entry - node_tag, shift = kt_kread(node + kt_offsetof__xa_node__shift) & 63;
		if (id >> shift >> slot_bits)
			return 0;
		entry = kt_kread(node + kt_offsetof__xa_node__slots + 8 * (id >> shift));
		id &= (1ULL << shift) - 1;
	}
	u64 link = entry ? kt_kread(entry + kt_offsetof__pid__tasks) : 0;
	return link ? link - kt_offsetof__task_struct__pid_links : 0;
}

KT_INLINE u64 kt_comm_address(u64 id)
{
	u64 task = kt_task_of(id);
	return task ? task + kt_offsetof__task_struct__comm : 0;
}
