//go:build ignore

// parked [COUNT] parks goroutines in each usual way, and so many in a receive. It then creates the file "ready".
package main

import (
	"net"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
)

var (
	mutex  sync.Mutex
	shared sync.RWMutex
	group  sync.WaitGroup
)

func receiver(jobs chan int) { <-jobs }

func recurse(depth int, then func()) {
	if depth > 0 {
		recurse(depth-1, then)
	}
	then()
}

func main() {
	count := 200
	if len(os.Args) > 1 {
		count, _ = strconv.Atoi(os.Args[1])
	}
	jobs := make(chan int)
	for range count {
		go receiver(jobs)
	}
	mutex.Lock()
	shared.Lock()
	group.Add(1)
	listener, _ := net.Listen("unix", "@parked"+strconv.Itoa(int(time.Now().UnixNano())))
	var ends [2]int
	_ = syscall.Pipe(ends[:])
	for depth, wait := range []func(){
		mutex.Lock, shared.RLock, group.Wait,
		func() { make(chan int) <- 1 },
		func() { <-(chan int)(nil) },
		func() { select {} },
		func() {
			select {
			case <-jobs:
			case make(chan int) <- 1:
			}
		},
		func() { c := sync.NewCond(new(sync.Mutex)); c.L.Lock(); c.Wait() },
		func() { _, _ = listener.Accept() },
		func() { _, _ = syscall.Read(ends[0], make([]byte, 1)) },
	} {
		go recurse(3*depth, wait)
	}
	time.Sleep(200 * time.Millisecond)
	runtime.GC()
	_, _ = os.Create("ready")
	time.Sleep(time.Hour)
}
