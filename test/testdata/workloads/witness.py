"""Takes stacks in places that are hard to follow. For each it prints what the traceback
module finds, innermost first, and then calls getppid on the same line for a probe to do the same."""

import asyncio
import ctypes
import os
import sys
import threading
import traceback


def describe(frame):
    """Prints a stack on one line."""
    names = [
        f"{getattr(f.f_code, 'co_qualname', f.f_code.co_name)}@{f.f_code.co_filename}:{line}"
        for f, line in traceback.walk_stack(frame)
    ]
    os.write(1, (" ".join(names) + "\n").encode("utf-8", "surrogateescape"))


def witness(call=os.getppid):
    return describe(sys._getframe()), call()


class Dying:
    def __init__(self):
        witness()

    def __del__(self):
        witness()

    def drop(self):
        local = Dying()
        return bool(local)


def through_c():
    sorted([1], key=lambda _: witness())
    # The C function runs without the GIL, in a library that has just been loaded.
    witness(ctypes.CDLL(None).getppid)
    compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, compare(lambda a, b: witness() and 0))


def classes():
    # Often enough for the interpreter to specialise the call.
    for _ in range(20):
        Dying()
    list(map(Dying.drop, [None]))


def generators():
    def inner():
        try:
            yield witness()
        finally:
            witness()

    def outer():
        yield from inner()

    for _ in outer():
        witness()
    list(outer())


def tasks():
    async def step(times):
        for _ in range(times):
            await asyncio.sleep(0)
            witness()

    async def first():
        await step(2)

    async def both():
        await asyncio.gather(first(), step(1))

    asyncio.run(both())


def threads():
    """Each thread takes its turn while the others spin or wait."""
    turn, done = threading.Lock(), threading.Event()

    def spin():
        while not done.is_set():
            pass

    def work(depth):
        if depth:
            return work(depth - 1)
        with turn:
            return witness(ctypes.CDLL(None).getppid)

    spinner = threading.Thread(target=spin)
    spinner.start()
    for _ in range(2):  # the second threads get the addresses of the first
        workers = [threading.Thread(target=work, args=(depth,)) for depth in range(4)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    done.set()
    spinner.join()


def forked():
    if os.fork() == 0:
        witness()
        os._exit(0)
    os.wait()


def reused():
    """Each function is freed before the next, which takes its address."""
    for i in range(30):
        scope = {"witness": witness}
        exec(compile("\n" * (i % 3) + f"def f{i % 10}():" + "\n" * (1 + i // 10) + " witness()", f"<{i % 2}>", "exec"), scope)
        scope.pop(f"f{i % 10}")()


def long_and_wide():
    lines = "".join(f" x = {i} + len('{i}')\n" + "\n" * (i % 200 == 0) * 300 for i in range(1000))
    for name in "café", "関数", "\U00020000":
        exec(compile(f"def {name}():\n{lines} witness()\n{name}()", name + ".py", "exec"))


def deep(depth=60):
    return deep(depth - 1) if depth else witness()


def imported():
    """The import system's own frames are frozen into the interpreter."""
    sys.modules["witness"] = sys.modules[__name__]
    __import__("imported")


# The fork comes before the threads: one that is joined may still be ending, and Python then warns.
for scene in sys.argv[1:] or "witness through_c classes generators tasks forked threads reused long_and_wide deep imported".split():
    globals()[scene]()
