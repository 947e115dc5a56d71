// Nothing here asks for the kernel's layouts but the ids of a task.
begin {
	print((pid(curtask) == pid, tid(curtask) == tid, leader_tid == pid, ppid > 0)); //> (true, true, true, true)
}
