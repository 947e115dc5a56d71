# Run by gdb. For the first calls of the functions in plan.json, it writes the arguments, the locals at one line and the result.
import json, gdb

HITS = 3
plan = json.load(open("plan.json"))
out = open("oracle.json", "w")


def tree(value, depth=1):
    try:
        return describe(value, depth)
    except (gdb.error, UnicodeError, ValueError, TypeError):
        return None


def describe(value, depth):
    t = value.type.strip_typedefs()
    if t.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
        members = {}
        if t.dynamic or any(f.artificial and not f.name for f in t.fields()):  # a Rust enum
            return None
        for f in t.fields():
            inner = tree(value[f], depth) if hasattr(f, "bitpos") and not f.artificial else None
            if inner and (f.is_base_class or not f.name):
                members.update(inner.get("members", {}))
            elif inner:
                members[f.name] = inner
        return {"members": members}
    if value.is_optimized_out:
        return None
    if t.code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        return describe(value.referenced_value().address, depth)
    if t.code == gdb.TYPE_CODE_PTR:
        pointer, target = {"number": str(int(value) % 2**64)}, t.target().strip_typedefs()
        if target.sizeof == 1 and target.code == gdb.TYPE_CODE_INT and int(value):
            pointer["text"] = bytes(gdb.selected_inferior().read_memory(int(value), 16)).split(b"\0")[0].decode("ascii", "replace")
        elif depth and int(value) and target.code != gdb.TYPE_CODE_VOID and not is_code(int(value)):
            pointer["target"] = tree(value.dereference(), 0)
        return {**pointer, "pointer": True}
    if t.code == gdb.TYPE_CODE_ARRAY and t.target().sizeof > 1:
        return {"members": {str(i): item for i in range(min(t.range()[1] + 1, 4)) if (item := tree(value[i], depth))}}
    if t.code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_CHAR, gdb.TYPE_CODE_ENUM) and 0 < t.sizeof <= 8:
        return {"number": str(int(value)), "name": str(value).split("::")[-1]}
    return None


def is_code(address):
    # A pointer that is not set yet may lead there, where gdb hides its breakpoints and ktrace shows its own.
    return gdb.current_progspace().find_pc_line(address % 2**64).symtab is not None


def variables(wanted):
    frame, found = gdb.selected_frame(), {}
    block = frame.block()
    while block:
        for symbol in block:
            if wanted(symbol) and symbol.name not in found:
                found[symbol.name] = frame.read_var(symbol)
        block = None if block.function else block.superblock
    return found


def emit(kind, address, hit, values):
    members = {name: shown for name, value in values.items() if (shown := tree(value))}
    print(json.dumps({"key": f"{kind} {address - bias:#x} {hit}", "values": {"members": members}}), file=out)


def is_ready(value, by_gcc):
    # At the entry gdb reads a slot of the frame all the same. LLVM counts even the caller's slots from the frame.
    above = int(value.address or 0) - int(gdb.selected_frame().read_register("sp"))
    return abs(above) > 1 << 20 or by_gcc and above >= 8


class Result(gdb.FinishBreakpoint):
    def __init__(self, address, hit):
        super().__init__(gdb.newest_frame(), internal=True)
        self.call, self.first = (address, hit), int(gdb.newest_frame().read_register("rdi"))

    def stop(self):
        value = self.return_value
        if value is None:
            return True
        # gdb 13 looks in the registers for a small class that has a destructor, though that comes back in memory.
        is_small_class = value.type.strip_typedefs().code == gdb.TYPE_CODE_STRUCT and value.type.sizeof <= 16
        if not is_small_class or int(gdb.newest_frame().read_register("rax")) != self.first:
            emit("retval", *self.call, {"retval": value})
        return True


class Stop(gdb.Breakpoint):
    def __init__(self, address, act):
        super().__init__(f"*{address}", internal=True)
        self.address, self.act, self.hits = address, act, 0

    def stop(self):
        self.hits += 1
        stopped.append(self)
        return True


def leave_inlined():
    while gdb.selected_frame().type() == gdb.INLINE_FRAME:
        gdb.selected_frame().older().select()


def entry(stop):
    leave_inlined()
    hit, function = stop.hits - 1, gdb.selected_frame().function()
    if plan["results"] and gdb.selected_frame() == gdb.newest_frame() and gdb.selected_frame().older().type() != gdb.TAILCALL_FRAME:
        Result(stop.address, hit)
    if plan["optimised"]:
        emit("args", stop.address, hit, {n: v for n, v in variables(lambda s: s.is_argument).items() if is_ready(v, "GNU" in function.symtab.producer)})
        return
    # As for "break function", gdb reads them after the prologue.
    body = gdb.Breakpoint(function=function.linkage_name, internal=True, temporary=True)
    places = [l.address for l in body.locations if 0 <= l.address - stop.address < 4096]
    body.delete()
    while places and gdb.selected_frame().pc() < min(places) and gdb.selected_frame().pc() >= stop.address:
        gdb.execute("stepi", to_string=True)
    if places and gdb.selected_frame().pc() == min(places):
        leave_inlined()
        emit("args", stop.address, hit, variables(lambda s: s.is_argument))


def line(stop):
    if gdb.selected_frame().type() != gdb.INLINE_FRAME:
        here = gdb.selected_frame().find_sal().line
        emit("locals", stop.address, stop.hits - 1, variables(lambda s: s.is_variable and not s.is_argument and 0 < s.line < here))


for setting in ("language c", "pagination off", "confirm off", "breakpoint always-inserted on", "exec-wrapper env -i", "print frame-info short-location", "print frame-arguments none"):
    gdb.execute("set " + setting)
gdb.execute("break *main")
gdb.execute("run >/dev/null")
bias, stopped = int(gdb.selected_frame().pc()) - plan["main"], []
for addresses, act in ((plan["entries"], entry), (plan["lines"], line)):
    for address in addresses:
        Stop(address + bias, act)
while gdb.selected_inferior().pid:
    gdb.execute("continue", to_string=True)
    while stopped:
        stop = stopped.pop(0)
        try:
            stop.act(stop)
        except (gdb.error, RuntimeError, AttributeError):
            pass
        if stop.hits >= HITS:
            stop.enabled = False
out.close()
