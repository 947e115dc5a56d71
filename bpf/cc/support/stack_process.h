#include "stack.h"
#include "task.h"

KT_HELPER(158, void *, kt_stack_task, void);

enum { KT_NO_MEMBER = 0xffffffff };

// KT_AT_ENTRY holds at a uprobe on a function's first instruction.
#define KT_AT_ENTRY (KT_CONTEXT & KT_IN_USER_ENTRY && !(KT_CONTEXT & KT_IN_RETURN))

// KT_TYPED loads a member through a pointer whose type the verifier knows, which needs no helper.
#define KT_TYPED(type, pointer, member) (*(type *)((char *)(pointer) + kt_offsetof__##member))

KT_CONSTANT kt_offsetof__task_struct__group_leader;
KT_CONSTANT kt_offsetof__task_struct__start_time;
KT_CONSTANT kt_offsetof__task_struct__self_exec_id;

// kt_process tells apart the programs that run under one pid, after exec or reuse.
KT_INLINE u64 kt_process(void *task)
{
	void *leader = KT_TYPED(void *, task, task_struct__group_leader);
	return KT_TYPED(u64, leader, task_struct__start_time) + KT_TYPED(u32, task, task_struct__self_exec_id);
}
