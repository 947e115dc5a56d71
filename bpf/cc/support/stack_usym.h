#include "stack_process.h"

KT_STATIC void kt_usym(struct kt_blob *dst, u64 address)
{
	dst->words[2] = kt_process(kt_stack_task());
	dst->words[KT_USER_HEADER] = address;
	kt_stack_seal(dst, KT_USER_HEADER + 1, kt_pid(), 1, 0);
}
