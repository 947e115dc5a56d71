kporbe:vfs_open { }
//^ `kporbe` did you mean "kprobe"?

interval:parsecs:1 { }
//^ `interval` parsecs

config = { max_strlem = 10 }
//^ `max_strlem` did you mean "max_strlen"?
begin { }

config = { stack_mode = fancy }
//^ `fancy` is not one of: bpftrace, perf, raw, build_id
begin { }

config = { } config = { max_strlen = 9 }
//^ `config = { m` only one config block
begin { }

let @m = tree(4);
//^ `tree` the kinds are hash, lruhash
begin { }

let @m = hash(0);
//^ `0` a map's size is a number from 1
begin { }

let @m = hash(4);
//^ `@m` declared but never assigned
begin { }

macro f(a, a) { a }
//^ `a) ` two parameters named a
begin { }

macro f(a) { a } macro f(b) { b }
//^ `f(b)` already defined with such parameters
begin { }

macro f() { @m = 1 }
//^ `@m` a macro can only use the maps that it is given
begin { f() }

macro f($x) { $x++ }
begin { f(1) }
//^ `f(1)` it is called as f($x)

macro f() { $outer }
//^ `$outer` is not defined here
begin { $outer = 1; print(f()) }

bench:one { return }
//^ `return` runs to its end

iter:task:pin { print(1) }
//^ `print` can only printf

iter:task:pin { printf("%.3s", ctx.task.comm) }
//^ `"%.3s"` the kernel prints this

begin { print(struct task_struct) }
//^ `struct` this is a type

begin { @m = ksym(0); @m = "text" }
//^ `"text"` cannot take

fn f(): void { }
//^ `fn` functions are not supported

begin { print(__builtin_pid) }
//^ `__builtin_pid` not supported
