// The part of the library that is written in the language itself.
//
// A comment of /// lines documents the macros after it. Its first line is the family in the
// reference, "usage:" lines are signatures, and "example:" and "output:" are as in builtin.go.

/// Control
/// usage: void assert(bool condition, string message)
/// Prints the message as an error and exits with status 1, unless the condition holds.
/// example: begin { assert(pid > 0, "no pid"); print("fine"); exit() }
/// output: fine
macro assert(condition, message) {
	if (!condition) {
		errorf("assert failed: %s", message);
		exit(1);
	}
}

/// Compile time
/// usage: void static_assert(const bool condition, const string message)
/// Stops the compilation with the message, unless the condition holds.
/// example: begin { static_assert(sizeof(pid) == 4, "a wide pid"); print("fine"); exit() }
/// output: fine
macro static_assert(condition, message) {
	if comptime (!condition) {
		fail("%s", message);
	}
}

/// Compile time
/// usage: void assert_str(value)
/// Stops the compilation unless the value is a string, an array or a pointer.
/// example: begin { assert_str(comm); print("fine"); exit() }
/// output: fine
macro assert_str(value) {
	static_assert(is_str(value) || is_array(value) || is_ptr(value), "expected a string, an array or a pointer");
}

/// Compile time
/// usage: const bool is_str(value)
/// Whether a value is a string.
/// example: begin { print((is_str(comm), is_str(1))); exit() }
/// output: (true, false)
macro is_str(value) { typeinfo(value).base_type == "string" }

/// Compile time
/// usage: const bool is_ptr(value)
/// Whether a value is a pointer.
/// example: begin { print((is_ptr(curtask), is_ptr(1))); exit() }
/// output: (true, false)
macro is_ptr(value) { typeinfo(value).base_type == "pointer" }

/// Compile time
/// usage: const bool is_array(value)
/// Whether a value is an array.
/// example: begin { print((is_array(pton("::1")), is_array(1))); exit() }
/// output: (true, false)
macro is_array(value) { typeinfo(value).base_type == "array" }

/// Compile time
/// usage: const bool is_integer(value)
/// Whether a value is an integer.
/// example: begin { print((is_integer(pid), is_integer("1"))); exit() }
/// output: (true, false)
macro is_integer(value) { typeinfo(value).base_type == "int" }

/// Compile time
/// usage: const bool kfunc_allowed(const string name)
/// Always false: a script cannot call kernel functions, so it takes the branch that does without them.
/// example: begin { print(kfunc_allowed("bpf_task_from_pid")); exit() }
/// output: false
macro kfunc_allowed(name) { kfunc_exist(name) && false }

/// Maps
/// usage: bool find(@map, key, $result)
/// Sets the variable to the key's value if the map has the key, and gives whether it has.
/// example: begin { @m[2] = "two"; let $name; if (find(@m, 2, $name)) { print($name) } clear(@m); exit() }
/// output: two
macro find(@map, key, $result) {
	let $key = key;
	let $value = @map[$key];
	let $found = has_key(@map, $key);
	if ($found) {
		$result = $value;
	}
	$found
}

/// Strings and memory
/// usage: bool strcontains(string haystack, string needle)
/// Whether `needle` stands anywhere in `haystack`.
/// example: begin { $s = "/etc/hostname"; print(strcontains($s, "host")); exit() }
/// output: true
macro strcontains(haystack, needle) { strstr(haystack, needle) >= 0 }

/// Strings and memory
/// usage: T *container_of(void *pointer, T, member)
/// The struct that a pointer to one of its members lies in.
/// example: begin { $task = container_of(curtask.sibling.next.prev, struct task_struct, sibling); print($task == curtask); exit() }
macro container_of(pointer, container_type, container_member) {
	(typeof(container_type) *)((uint64)pointer - offsetof(container_type, container_member))
}

/// Strings and memory
/// usage: T *uptr(T *pointer)
/// Gives its argument, as `kptr` does.
/// example: tracepoint:syscalls:sys_enter_openat { print(str(uptr(args.filename))) }
macro uptr(pointer) { kptr(pointer) }

/// Strings and memory
/// usage: bool is_err(void *pointer)
/// Whether a pointer is one of the kernel's error codes, from -4095 to -1.
/// example: begin { print((is_err((void *)-2), is_err(curtask))); exit() }
/// output: (true, false)
macro is_err(pointer) { (uint64)pointer >= (uint64)-4095 }

/// Stacks and symbols
/// usage: uint64 *percpu_kaddr(const string name, int cpu = cpu)
/// The address of a per-CPU kernel variable, or NULL for a CPU that the machine cannot have. The kernel must list its variables in kallsyms.
/// example: interval:1s { print(*percpu_kaddr("process_counts", 0)) }
macro percpu_kaddr(name) { percpu_kaddr(name, cpu) }
macro percpu_kaddr(name, number) {
	let $cpu = (uint64)number;
	(uint64 *)($cpu < ncpus ? kaddr(name) + *(kaddr("__per_cpu_offset") + 8 * $cpu) : 0)
}

/// Stacks and symbols
/// usage: T per_cpu_sum(T object)
/// The sum of a per-CPU integer over all CPUs, in its own type. It takes what `per_cpu` takes.
/// example: interval:1s { print(per_cpu_sum(process_counts)) }
macro per_cpu_sum(object) {
	if comptime (is_integer(per_cpu(object, 0))) {
		$sum = (uint64)0;
		for ($cpu : 0..ncpus) {
			$sum += (uint64)per_cpu(object, $cpu);
		}
		(typeof(per_cpu(object, 0)))$sum
	} else {
		fail("per_cpu_sum takes an integer, such as a member of a struct")
	}
}

/// Tasks and the system
/// usage: uint32 ppid
/// usage: uint32 ppid(struct task_struct *task)
/// The id of the parent process, in ktrace's pid namespace.
/// example: begin { print(ppid > 0 && ppid != pid); exit() }
/// output: true
macro ppid() { ppid(curtask) }
macro ppid(task) { pid(task.real_parent) }

/// Tasks and the system
/// usage: string pcomm
/// usage: string pcomm(struct task_struct *task)
/// The name of the parent.
/// example: begin { print(pcomm == curtask.real_parent.comm); exit() }
/// output: true
macro pcomm() { pcomm(curtask) }
macro pcomm(task) { task.real_parent.comm }

/// Tasks and the system
/// usage: uint32 leader_tid
/// usage: uint32 leader_tid(struct task_struct *task)
/// The id of the first thread of the process.
/// example: begin { print(leader_tid == pid); exit() }
/// output: true
macro leader_tid() { leader_tid(curtask) }
macro leader_tid(task) { tid(task.group_leader) }

/// Tasks and the system
/// usage: string leader_comm
/// usage: string leader_comm(struct task_struct *task)
/// The name of the first thread of the process.
/// example: begin { print(leader_comm == comm(pid)); exit() }
/// output: true
macro leader_comm() { leader_comm(curtask) }
macro leader_comm(task) { task.group_leader.comm }

/// Tasks and the system
/// usage: string irq_context
/// `irq_level` as a word: `task`, `softirq`, `hardirq` or `nmi`.
/// example: begin { print(irq_context); exit() }
/// output: task
macro irq_context() {
	$level = irq_level;
	$level == 0 ? "task" : $level == 1 ? "softirq" : $level == 2 ? "hardirq" : "nmi"
}

/// Network
/// usage: uint32 skboutput(const string path, struct sk_buff *skb, uint64 length, uint64 offset)
/// Adds a packet to a pcap file, from `offset` up to `length`, and gives 0. The offset must lead to the IP header: it is 14 where the
/// packet has an Ethernet header. Of a packet in several pieces the file has the first, and says how long the whole was.
/// example: tracepoint:net:netif_receive_skb { $skb = (struct sk_buff *)args.skbaddr; $failed = skboutput("in.pcap", $skb, $skb.len, 0) }
macro skboutput(path, skb, length, offset) {
	$skb = (struct sk_buff *)skb;
	$offset = (int64)offset;
	$end = (int64)length;
	$linear = (int64)($skb.len - $skb.data_len);
	if ($linear < $end) {
		$end = $linear;
	}
	pcap(path, (uint64)$skb.data + $offset, $end - $offset, (int64)$skb.len - $offset);
	(uint32)0
}
