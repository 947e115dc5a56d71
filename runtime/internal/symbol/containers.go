package symbol

import (
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// containers keeps a mount namespace alive for a moment after each exec in it. A
// process can end, and take its container along, before its notices are read.
type containers struct {
	mu   sync.Mutex
	held map[string]*container // by the namespace's name
}

type container struct {
	namespace, root *os.File
	release         *time.Timer
}

const (
	containerGrace = 2 * time.Second
	mostContainers = 64
)

var ownNamespace = sync.OnceValue(func() string { return mountNamespace(uint32(os.Getpid())) })

// mountNamespace returns "" for a process that is gone.
func mountNamespace(pid uint32) string {
	name, _ := os.Readlink(procPath(pid, "ns/mnt"))
	return name
}

// hold returns the name of a process's mount namespace, or "" if it is gone.
func (cs *containers) hold(pid uint32) string {
	name := mountNamespace(pid)
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if name == "" || name == ownNamespace() || len(cs.held) >= mostContainers && cs.held[name] == nil {
		return name
	}
	namespace, err := os.Open(procPath(pid, "ns/mnt"))
	root := openFolder(procPath(pid, "root")) // anew, since it may have changed
	if err != nil || root == nil {
		namespace.Close()
		root.Close()
		return name
	}
	cs.drop(name)
	c := &container{namespace: namespace, root: root}
	c.release = time.AfterFunc(containerGrace, func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		if cs.held[name] == c {
			cs.drop(name)
		}
	})
	cs.held[name] = c
	return name
}

func (cs *containers) drop(name string) {
	if c := cs.held[name]; c != nil {
		c.release.Stop()
		c.namespace.Close()
		c.root.Close()
		delete(cs.held, name)
	}
}

// rootPath leads to the root folder of a container that is held, and otherwise nowhere.
func (cs *containers) rootPath(name string) string {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c := cs.held[name]; c != nil {
		return "/proc/self/fd/" + strconv.Itoa(int(c.root.Fd()))
	}
	return ""
}

func (cs *containers) close() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for name := range cs.held {
		cs.drop(name)
	}
}

// openFolder returns nil if it cannot.
func openFolder(path string) *os.File {
	folder, _ := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
	return folder
}
