"""The Python program that the benchmark profiles: busy.py BATCHES RESULT. The result is as workload.c's."""

import ast
import inspect
import os
import sys
import time

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
tree = ast.parse(inspect.getsource(ast))
times: list[int] = []
for _ in range(int(sys.argv[1])):
    start = time.thread_time_ns()
    for _ in range(3):
        ast.unparse(tree)
    times.append(time.thread_time_ns() - start)
with open(sys.argv[2], "w", encoding="ascii") as result:
    print(len(times), sum(times) / len(times), min(times), file=result)
