// Functions that a sweep gets wrong. A label that starts with "ret_" is a return of the function that it names.
#define FUNCTION(name) .globl name; .type name, @function; name:
#define END(name) .size name, . - name
	.text
FUNCTION(vector)
	vzeroupper
ret_vector:
	ret
END(vector)

FUNCTION(skips_table)
	lea 2f(%rip), %rax
	jmp 1f
2:	.byte 0x90, 0xc3, 0x90, 0xc3
1:	movzbl (%rax,%rdi), %eax
ret_skips_table:
	ret
END(skips_table)

FUNCTION(table_after_call)
	test %edi, %edi
	jnz 1f
	call abort
2:	.byte 0x90, 0xc3
1:	lea 2b(%rip), %rax
ret_table_after_call:
	ret
END(table_after_call)

FUNCTION(lends_table)
	call abort
3:	.byte 0x90, 0xc3
END(lends_table)

FUNCTION(borrows_table)
	movzbl 3b+1(%rip), %eax
ret_borrows_table:
	ret
END(borrows_table)

FUNCTION(calls_over_string)
	call 1f
	.byte 0x90, 0xc3, 0
1:	pop %rax
ret_calls_over_string:
	ret
END(calls_over_string)

FUNCTION(switch_and_table)
	lea 4f(%rip), %rdx
	movslq (%rdx,%rdi,4), %rax
	add %rdx, %rax
	jmp *%rax
1:	lea 3f(%rip), %rax
ret_switch_and_table:
	ret
2:	xor %eax, %eax
ret_switch_and_table.2:
	ret
3:	.byte 0x90, 0xc3
END(switch_and_table)
	.section .rodata
4:	.long 1b - 4b, 2b - 4b, 0
	.text

FUNCTION(retpoline)
	jmp 3f
1:	call 2f
4:	pause
	lfence
	jmp 4b
2:	mov %rax, (%rsp)
	ret
3:	call 1b
ret_retpoline:
	ret
END(retpoline)

FUNCTION(overlaps)
	jz 1f + 1
1:	mov $0xc3c3c3c3, %eax
	ret
END(overlaps)

FUNCTION(row_disagrees)
	.cfi_startproc
	.byte 0xb8, 0x90
	.cfi_def_cfa_offset 16
	.byte 0x90, 0x90, 0x90
	ret
	.cfi_endproc
END(row_disagrees)

FUNCTION(passes_end)
	jz 1f
	ret
1:	.byte 0xb8, 0
END(passes_end)
	.byte 0, 0, 0

FUNCTION(skips_lock)
	jz 1f
	lock
1:	cmpxchg %esi, (%rdi)
ret_skips_lock:
	ret
END(skips_lock)

FUNCTION(jumps_in)
	mov %rdi, %rax
	jmp 1f
END(jumps_in)

FUNCTION(entered)
	xor %eax, %eax
1:
ret_entered:
ret_jumps_in:
	ret
END(entered)

FUNCTION(moves)
	vpor %xmm1, %xmm0, %xmm0
ret_moves:
	ret
END(moves)

FUNCTION(loops_after_vector)
	vpor %xmm1, %xmm0, %xmm0
1:	dec %edi
	jnz 1b
ret_loops_after_vector:
	ret
END(loops_after_vector)

#define NOP5 .byte 0x0f, 0x1f, 0x44, 0, 0
FUNCTION(has_red_zone)
	NOP5
	mov %edi, -8(%rsp)
	NOP5
	mov -8(%rsp), %eax
ret_has_red_zone:
	ret
END(has_red_zone)

FUNCTION(has_no_red_zone)
	push %rax
	NOP5
	call vector
	pop %rax
ret_has_no_red_zone:
	ret
END(has_no_red_zone)

FUNCTION(abort)
	ud2
END(abort)
	.section .note.GNU-stack, "", @progbits
