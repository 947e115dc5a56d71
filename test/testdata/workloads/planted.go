//go:build ignore

// This is planted.c in Go. Its hops are two channels and a TCP connection. With a certificate and a key after the FIFO, it serves TLS.
package main

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

const planted = 40 * time.Millisecond

var (
	hog        *os.File
	lock       sync.Mutex
	hold, held = make(chan bool), make(chan bool)
)

//go:noinline
func planted_sleep() { time.Sleep(planted) }

//go:noinline
func planted_lock() { time.Sleep(planted) }

//go:noinline
func planted_busy() {
	for start := time.Now(); time.Since(start) < planted; {
	}
}

//go:noinline
func planted_disk() {
	file, _ := os.OpenFile("go.data", os.O_CREATE|os.O_WRONLY|syscall.O_DSYNC, 0o600)
	for start := time.Now(); time.Since(start) < planted; {
		file.WriteString("x")
	}
	file.Close()
}

//go:noinline
func planted_starved() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	pin := func(mask uint64, nice int) {
		syscall.RawSyscall(syscall.SYS_SCHED_SETAFFINITY, 0, 8, uintptr(unsafe.Pointer(&mask)))
		syscall.Setpriority(syscall.PRIO_PROCESS, syscall.Gettid(), nice)
	}
	pin(1<<min(runtime.NumCPU()-1, 63), 19)
	start := time.Now()
	for hog.WriteString("x"); time.Since(start) < planted; {
	}
	pin(^uint64(0), 0)
}

func contend() {
	hold <- true
	<-held
	lock.Lock()
	lock.Unlock()
}

var causes = map[string]func(){"sleep": planted_sleep, "busy": planted_busy, "disk": planted_disk, "starved": planted_starved, "lock": contend}

type job struct {
	cause, hops string
	done        chan bool
}

func worker(hops string, next func(job)) func(job) {
	jobs := make(chan job)
	go func() {
		for j := range jobs {
			if j.hops == hops {
				causes[j.cause]()
			} else {
				next(j)
			}
			j.done <- true
		}
	}()
	return func(j job) {
		j.done = make(chan bool)
		jobs <- j
		<-j.done
	}
}

func main() {
	hog, _ = os.OpenFile(os.Args[1], os.O_WRONLY, 0)
	go func() {
		for range hold {
			lock.Lock()
			held <- true
			planted_lock()
			lock.Unlock()
		}
	}()
	inner, _ := net.Listen("tcp", "127.0.0.1:0")
	go func() {
		peer, _ := inner.Accept()
		for lines := bufio.NewScanner(peer); lines.Scan(); fmt.Fprintln(peer) {
			causes[lines.Text()]()
		}
	}()
	third, _ := net.Dial("tcp", inner.Addr().String())
	first := worker("1", worker("2", func(j job) {
		fmt.Fprintln(third, j.cause)
		third.Read(make([]byte, 1))
	}))
	handler := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		path := strings.Split(r.URL.Path, "/")
		first(job{cause: path[2], hops: path[3]})
	})
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	os.WriteFile("port", fmt.Appendln(nil, listener.Addr().(*net.TCPAddr).Port), 0o600)
	os.Rename("port", "ready")
	if len(os.Args) > 2 {
		panic(http.ServeTLS(listener, handler, os.Args[2], os.Args[3]))
	}
	panic(http.Serve(listener, handler))
}
