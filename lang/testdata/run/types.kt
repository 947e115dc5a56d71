struct pair { int first; long second; }
config = { max_strlen = 16 }
macro size(t) { sizeof(t) }
macro at(t, member) { offsetof(t, member) }
macro literal(first) { offsetof(struct pair, first) }
macro as(t, x) { (t *)x }
begin {
	print((size(typeof(struct pair)), size(struct pair *), size(uint16), at(struct pair, second), literal(second))); //> (16, 8, 2, 8, 0)
	print(as(struct task_struct, (uint64)curtask).tgid == curtask.tgid);         //> true
	print((uint64)container_of((long *)1008, struct pair, second));              //> 1000
	print(container_of(curtask.sibling.next.prev, typeof(*curtask), sibling) == curtask); //> true

	$s = "x";
	for ($i : 0..3) { $s = str_concat($s, "ab") }
	print(($s, $s == "xababab", str_concat("a", "b"), strlen(str_concat($s, "")))); //> (xababab, true, ab, 7)
	print(str_concat($s, str_concat($s, $s)));                                   //> xabababxabababx..
	print((config.max_strlen, config.print_maps_on_exit, usermode));             //> (16, true, 1)

	printf("%d%, 5% --all, %y %\n", 50);                                             //> 50%, 5% --all, %y %
	print((DT_REG, GFP_KERNEL, GFP_NOFS | __GFP_FS, 1 << PAGE_SHIFT == PAGE_SIZE)); //> (8, 3264, 3264, true)
	printf("%gr %gr %d\n", GFP_ATOMIC, GFP_USER, HZ >= 100 && HZ <= 1000);       //> GFP_ATOMIC GFP_USER 1
	exit();
}
