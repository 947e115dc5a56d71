// Whatever is not exact is counted.
begin {
	@zero = 0; @big = 1 << 32; $pair = (uint8[2])(uint16)0x0201;
	printf("%d %u %d %ld %x\n", @big + 1, @big - 1, @zero - 1, @big, @big); //> 1 4294967295 -1 4294967296 0
	print(7 / @zero);                     //> 1
	print($pair[@zero + 2]);              //> 1
	print(*(int32 *)@zero);               //> 0
	if (has_cpid) { print(cpid); }
	print(cpid);                          //> 0
	clear(@zero); clear(@big);
}
//> lost: 1 number_cut
//> lost: 1 division_by_zero
//> lost: 1 index_range
//> lost: 1 read_fault
//> lost: 1 no_child
