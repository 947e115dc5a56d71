#!/usr/bin/env ktrace
// stuck: what each thread waits for, who holds that, and which are deadlocked
//
//   ktrace tool stuck -p 4121 --follow
//   ktrace tool stuck
//
// It takes one look, and never stops or interrupts a process. Without -p it shows
// the machine's deadlocks, and its tasks in uninterruptible sleep.

config = { tool = stuck }

// The work is done by ktrace itself, when the run ends.
begin { exit() }
