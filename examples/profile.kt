#!/usr/bin/env ktrace
// profile: where the CPUs spend their time, by sampling stacks
//
//   ktrace tool profile --duration 10s -f flame -o cpu.html
//   ktrace tool profile --hz=999 --follow -c ./server -f pprof -o cpu.pb.gz

begin { assert(getopt("hz", 99, "samples a second on each CPU") > 0, "--hz must be above 0") }

// With 880 frames a key just fits in 16 KiB.
profile:hz:${hz}
/curtask.pid != 0 || getopt("idle", false, "also count the CPUs that are idle")/
{
	@samples[comm, kstack, getopt("native", false, "leave out the frames of Python, Java, Node, Ruby and PHP") ? ustack(880) : ustack(mixed, 880)] = count();
}
