// The source of v1.o, which "ktrace gen" made.
begin {
	printf("%s %d %d\n", getopt("word", "default"), PIDTYPE_SID, curtask.tgid == pid(init));
	@cleared[1] = 1;
	clear(@cleared);
}

tracepoint:syscalls:sys_enter_chdir {
	out(args);
	@paths[str(args.filename)] = count();
	@lengths = hist(strlen(str(args.filename)));
	@stacks[ustack(1)] = 1;
}

end { print(len(@stacks)); clear(@stacks) }
