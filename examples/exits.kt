#!/usr/bin/env ktrace
// exits: how each process ends: its status, its crash, or who killed it
//
//   ktrace tool exits --failed
//   ktrace tool exits -p 4121 --follow
//
// The sender of a signal is named even if it is not among the traced processes.

// ktrace's own code takes these records, each by its first name, and joins them when the process ends.
config = { tool = exits; max_strlen = 256 }

// The kernel's macros are not in its BTF.
enum { GROUP_EXIT = 4, UNKILLABLE = 0x40 };       // a process's flags
enum { EXITING = 4, KERNEL_THREAD = 0x200000 };   // a thread's
enum { QUEUED = 0, QUEUED_WITHOUT_INFO = 4 };     // what became of a signal
enum { BY_KERNEL = 128, KILLED_BY_SECCOMP = 3 };

// A pid can be used again, but not with the same start.
macro identity($task) { ((uint32)$task.tgid, (uint64)$task.group_leader.start_boottime) }
macro identity_of_current() { $task = curtask; identity($task) }

macro can_kill($sig) { $sig > 0 && ($sig < SIGCHLD || $sig > SIGURG) && $sig != SIGWINCH }
macro is_fault($sig) { $sig == SIGSEGV || $sig == SIGBUS || $sig == SIGILL || $sig == SIGFPE || $sig == SIGTRAP || $sig == SIGSYS }

// A handler of one of these often ends its process. Other handled signals, such as a profiler's, can come too often for a stack each.
macro is_grave($sig) { is_fault($sig) || $sig == SIGTERM || $sig == SIGINT || $sig == SIGHUP || $sig == SIGQUIT || $sig == SIGABRT || $sig == SIGXCPU }

// What the receiver is told, by which a delivery is matched with its sending.
macro label($info) { ((int32)$info.si_code, (int32)$info._sifields._kill._pid) }

// The names come from here since a container's cgroup may be gone before user space can look.
// The arrays are reached by their offsets, since their lengths differ between kernels.
macro send_cgroups($task) {
	$css = ((struct cgroup_subsys_state **)((uint64)$task.cgroups + offsetof(struct css_set, subsys)))[memory_cgrp_id];
	for ($level : 0..64) {
		if ($css == 0) {
			break;
		}
		$group = (struct mem_cgroup *)$css;
		$events = (int64 *)((uint64)$group + offsetof(struct mem_cgroup, memory_events_local));
		out(inside = identity($task), level = (uint32)$level, name = str($css.cgroup.kn.name), is_root = $css.parent == 0,
			limit = (uint64)$group.memory.max * PAGE_SIZE, used = (uint64)$group.memory.usage.counter * PAGE_SIZE,
			has_run_out = $events[MEMCG_OOM] > 0);
		$css = $css.parent;
	}
}

// This runs in the sender's context, with the receiver's signals locked, so it comes before the receiver's own records.
// arg1 is 0 or 1 where the kernel makes up the details.
rawtracepoint:signal_generate
/any_task && ((int32)arg4 == QUEUED || (int32)arg4 == QUEUED_WITHOUT_INFO) && is_traced((struct task_struct *)arg2)/
{
	$sig = (int32)arg0;
	$task = (struct task_struct *)arg2;
	if (!can_kill($sig) || ($task.flags & KERNEL_THREAD) != 0) {
		return;
	}
	$signal = $task.signal;
	$is_shared = (int32)arg3 != 0;
	$label = ((int32)0, (int32)0);
	if ($sig != SIGKILL && (int32)arg4 == QUEUED) {
		$last = (uint64)($is_shared ? $signal.shared_pending.list.prev : $task.pending.list.prev);
		$info = (struct kernel_siginfo *)($last + offsetof(struct sigqueue, info));
		$label = label($info);
	}
	$code = arg1 > 1 ? (int32)((struct kernel_siginfo *)arg1).si_code : (int32)(arg1 * BY_KERNEL);
	$in_process = irq_level == 0 && (curtask.flags & KERNEL_THREAD) == 0;
	$is_exiting = (curtask.flags & EXITING) != 0;
	if ($sig == SIGKILL && $code == BY_KERNEL) {
		send_cgroups($task);
	}
	let $user;
	if ($in_process && !$is_exiting && ($code <= 0 || $sig == SIGKILL) && (is_grave($sig) || (uint64)$task.sighand.action[$sig - 1].sa.sa_handler == 0)) {
		$user = ustack(mixed);
	}
	out(sent = identity($task), sig = $sig, thread = $is_shared ? (uint32)0 : (uint32)$task.pid, label = $label,
		is_fatal = ($signal.flags & GROUP_EXIT) != 0 && $signal.group_exit_code == $sig, code = $code, has_info = arg1 > 1,
		by = identity_of_current(), in_process = $in_process, is_exiting = $is_exiting,
		sender = (leader_comm, (uint32)uid, ppid, leader_comm(curtask.real_parent)), user = $user, kernel = kstack(32));
}

// A thread that is only told to die with the others gets no details.
rawtracepoint:signal_deliver /arg1 > 1/
{
	$sig = (int32)arg0;
	if (!can_kill($sig)) {
		return;
	}
	$info = (struct kernel_siginfo *)arg1;
	$handler = (uint64)((struct k_sigaction *)arg2).sa.sa_handler;
	$is_fatal = $handler == 0 && (curtask.signal.flags & UNKILLABLE) == 0;
	$is_fault = is_fault($sig) && $info.si_code > 0;
	let $user;
	if ($is_fatal || $is_fault) {
		$user = ustack(mixed);
	}
	out(delivered = identity_of_current(), sig = $sig, thread = (uint32)curtask.pid, label = label($info),
		is_fatal = $is_fatal, is_grave = $handler > 1 && is_grave($sig), is_fault = $is_fault, address = (uint64)$info._sifields._sigfault._addr,
		call = syscall_name($sig == SIGSYS && $is_fault ? $info._sifields._sigsys._syscall : 0), user = $user);
}

// Several threads can each find that none is left.
rawtracepoint:sched_process_exit /curtask.signal.live.counter == 0 && (curtask.flags & KERNEL_THREAD) == 0/
{
	$signal = curtask.signal;
	$status = ($signal.flags & GROUP_EXIT) != 0 ? (int32)$signal.group_exit_code : (int32)curtask.group_leader.exit_code;
	out(ended = identity_of_current(), status = $status, name = leader_comm, parent = ppid, by_seccomp = curtask.seccomp.mode == KILLED_BY_SECCOMP,
		is_wanted = $status != 0 || !getopt("failed", false, "leave out the processes that exit with status 0"));
}
