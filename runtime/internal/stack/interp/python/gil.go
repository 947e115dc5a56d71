package python

import "slices"

// Lock knows the GIL, whose waiters wait on the condition variable in struct _gil_runtime_state. That
// lies elsewhere in each version, so it is found from the futex, and known by a last holder that is a thread state.
func (p *instance) Lock(futex uint64, threadPointers []uint64) (name string, holder uint64) {
	const lastHolder, locked, condition, longestInterval = 8, 16, 32, 1 << 40
	// These are where glibc has a condition variable's two futexes, before 2.41 and since.
	for _, offset := range []uint64{40, 44, 32, 36} {
		gil := futex - offset - condition
		interval, state := p.memory.Pointer(gil), p.memory.Pointer(gil+lastHolder)
		threads := p.threadStates()
		i := slices.IndexFunc(threads, func(t threadState) bool { return t.address == state })
		if gil%8 != 0 || interval == 0 || interval > longestInterval || i < 0 {
			continue
		}
		if j := slices.IndexFunc(threadPointers, threads[i].isOf); j >= 0 && p.memory.Number(gil+locked, 4) == 1 {
			holder = threadPointers[j]
		}
		return "Python's GIL", holder
	}
	return "", 0
}
