begin { prinft("a") }
//^ `prinft` unknown function "prinft"; did you mean "printf"

begin { $count = 1; print(count2); print($cuont) }
//^ `count2` unknown name
//^ `$cuont` did you mean "$count"?

begin { if (pid) { $a = 1 } print($a) }
//^ `$a)` declare it further out with let $a

begin { let $a = 1; let $a = 2 }
//^ `$a = 2` already declared

begin { $a = 1; $a = "one" }
//^ `$a = "` $a holds int8, so it cannot take string[4]

begin { let $a: uint16 = -1 }
//^ `$a` does not fit in uint16

begin { $b = -1; let $a: uint16 = $b }
//^ `$a` some of its values will change

begin { print(curtask.real_parnet) }
//^ `real_parnet` struct task_struct has no member "real_parnet"; did you mean "real_parent"?

begin { print(*(struct task_strcut *)0) }
//^ `struct` unknown type struct task_strcut; did you mean "task_struct"?

begin { print(pid.comm) }
//^ `comm` uint32 has no members; cast it

begin { print(*(void *)0) }
//^ `*(` a void pointer points at no type

begin { print((struct file)0) }
//^ `(struct` cast to a pointer

begin { print((uint8[3])pid) }
//^ `(uint8` uint32 has 4 bytes, and uint8[3] has 3

begin { print(comm[16]) }
//^ `16` index 16 is outside string[16]

begin { $t = (1, 2); print($t.2); print($t[pid]); $t.0 = 1 }
//^ `2); print($t[` has no field 2
//^ `pid` must be a constant
//^ `$t.0` only a variable or a map can be assigned

begin { print((a = 1, a = 2)) }
//^ `2` two fields named a

begin { print(comm == 1); print(comm < "a") }
//^ `comm ==` == cannot be applied to string[16] and int8
//^ `comm <` < cannot be applied

begin { print(pid ? 1 : "a") }
//^ `pid` one branch gives int8 and the other string[2]

begin { print(pid / 0) }
//^ `pid` division by zero

begin { print(pid < 0) }
//^ `pid` a uint32 is never below zero

begin { pid + 1; }
//^ `pid` nothing uses this value

begin { $a = print(1) }
//^ `print` this has no value

begin { break }
//^ `break` outside any for or while loop

begin { print(@never) }
//^ `@never` @never is never assigned

begin { @m[1] = 1; @m = 2; @m["a"] = 3; @m[2] = "b" }
//^ `@m = ` @m needs a key
//^ `"a"` the keys of @m are int8, not string[2]
//^ `"b"` @m holds int8

begin { @m = count(); @m = sum(1); $c = count() }
//^ `sum` @m holds count(), so it cannot take sum()
//^ `count() }` can only be assigned to a map

begin { @h = hist(1); @h = hist(1, 2); print(@h + 1) }
//^ `hist(1, 2)` with other parameters
//^ `@h + ` not one number

begin { @m = 1; for ($kv : @m) { } }
//^ `@m)` has no keys to go over

begin { @h = lhist(1, 0, 100000, 1); @g = hist(1, 6) }
//^ `1);` this makes 100000 buckets
//^ `6` from 0 to 5

begin { printf("%d %d", 1); printf("%d", 1, 2); printf("%s", 1); printf("%f", 1); printf(comm) }
//^ `"%d %d"` no value is given for %d, conversion 2
//^ `2)` no conversion for this value
//^ `1); printf("%f` %s takes a string, not int8
//^ `"%f"` bad conversion
//^ `comm` must be a string literal

begin { print(retval); print(arg0) }
//^ `retval` cannot be used in begin probes
//^ `arg0` cannot be used in begin probes

begin { str() }
//^ `str` takes 1 to 2 arguments, not 0; usage: string str(

begin { out(pid, pid) }
//^ `pid)` is in this record twice

begin { system("true"); signal(9) }
//^ `system` --unsafe
//^ `signal` --unsafe

begin { static_assert(sizeof(pid) == 8, "a narrow pid") }
//^ `static_assert` a narrow pid

begin { print((getopt("n", 1), getopt("n", 2))) }
//^ `getopt("n", 2)` has another default elsewhere

begin { if (pid) { let $a = 1; } else { let $a = 2; } print($a) }
//^ `$a)` is not defined here

begin { fail("%s has %d", "it", 1 << 40) }
//^ `fail` it has 1099511627776

begin { for ($t : list(curtask.pid, struct task_struct, tasks)) { } }
//^ `curtask.pid` expected a struct list_head, not int32

begin { for ($t : list(curtask.tasks, struct task_struct, pid)) { } }
//^ `pid))` expected a struct list_head, not int32

begin { $copy = curtask.tasks; for ($t : list($copy, struct task_struct, tasks)) { } }
//^ `$copy,` this is a copy of the head

begin { for ($t : hlist(curtask.thread_pid.tasks[0], struct task_struct, pid_links[9])) { } }
//^ `9` expected a constant index

begin { for ($t : rbtree(curtask)) { } }
//^ `rbtree` usage: rbtree(root, T, member)

begin { print(runqueues.nr_running) }
//^ `runqueues` each CPU has its own runqueues

begin { print(per_cpu(curtask.mm)) }
//^ `curtask` this is no per-CPU object

begin { print(per_cpu_sum(runqueues)) }
//^ `per_cpu_sum` takes an integer

begin { $port = *(__be16 *)curtask; print($port == 443 || 1024 > $port || $port == 0xbb01 || $port != 0 || bswap($port) == 443) }
//^ `$port == 443` for the value 443, write bswap($port)
//^ `$port || $port == 0x` for the value 1024

begin { print(comm == "sixteen-letters!") }
//^ `"sixteen` cut it to "sixteen-letters"
