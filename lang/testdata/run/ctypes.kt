#include <linux/sched.h>
#define COUNT 2

enum color { RED = 1, GREEN };
struct pair { u8 low; s8 high; u16 a : 3, b : 5; short c : 8; unsigned short list[COUNT]; }
struct holder { char tag; struct list_head head; pid_t id; struct task_struct *task; struct { struct { int d; } c; } deep; };
union bytes { u64 all; char text[8]; };

begin {
	$raw = 0x00040003ff2afe01;
	$p = (struct pair *)&$raw;
	print(($p.low, $p->high, $p.a, $p.b, $p.c, $p.list[1], *($p.list[0] + (uint8 *)$p))); //> (1, -2, 2, 5, -1, 4, 255)
	$copy = *$p;
	$raw = 0x6968;
	print($copy);                        //> { .low = 1, .high = -2, .a = 2, .b = 5, .c = -1, .list = [3,4] }
	@m[$copy.list] = $copy;
	print(@m[$copy.list].list);          //> [3,4]
	clear(@m);
	print(((union bytes *)&$raw).text);  //> hi
	print((sizeof(struct holder), offsetof(struct holder, id), offsetof(struct holder, deep.c.d), offsetof(*$p, list))); //> (48, 24, 40, 4)
	printf("%s %d %s\n", GREEN, GREEN, (enum color)1); //> GREEN 2 RED
	print((uint64)((struct pair *)8 + 2)); //> 24

	print((curtask.group_leader.pid == pid(init), curtask->comm == comm, curtask.exit_state == TASK_RUNNING)); //> (true, true, true)
	print((curtask.cred.uid.val, curtask.in_execve, curtask.mm.mm_users.counter > 0)); //> (0, 0, true)
	$next = curtask.tasks;
	print(($next.next == curtask.tasks.next, (uint64)&curtask.pid - (uint64)curtask == offsetof(struct task_struct, pid))); //> (true, true)
	print((comm(1) != "", comm(pid) == leader_comm, ppid > 0)); //> (true, true, true)
	exit();
}
