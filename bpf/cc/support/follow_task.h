#include "follow.h"
#include "task_ids.h"

// kt_wanted, for any task.

KT_CONSTANT kt_offsetof__task_struct__cgroups, kt_offsetof__css_set__dfl_cgrp;
KT_CONSTANT kt_offsetof__cgroup__self__parent, kt_offsetof__cgroup__kn, kt_offsetof__kernfs_node__id;

KT_GLOBAL int kt_is_traced(u64 task)
{
	u32 zero = 0;
	struct kt_pid_set *set = bpf_map_lookup_elem(&kt_followed, &zero);
	if (!task || !set || (kt_follow && !kt_is_followed(kt_pid_of(task))))
		return 0;
	if (!kt_cgroup_filter)
		return 1;
	// A cgroup starts with its own state, so that state's parent is the parent cgroup.
	u64 cgroup = kt_kread(kt_kread(task + kt_offsetof__task_struct__cgroups) + kt_offsetof__css_set__dfl_cgrp);
#pragma nounroll
	for (int level = 0; level < KT_CGROUP_LEVELS && cgroup; level++) {
		if (kt_is_chosen(&set->cgroups, kt_kread(kt_kread(cgroup + kt_offsetof__cgroup__kn) + kt_offsetof__kernfs_node__id)))
			return 1;
		cgroup = kt_kread(cgroup + kt_offsetof__cgroup__self__parent);
	}
	return 0;
}
