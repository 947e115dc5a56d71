package symbol

import (
	"os"
	"sync"
	"time"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// containers keeps a mount namespace alive for a moment after each exec in it. A
// process can end, and take its container along, before its sideband records are read.
type containers struct {
	mu   sync.Mutex
	held map[string]*container // by the namespace's name
}

type container struct {
	namespace *os.File
	root      *proc.Root
	release   *time.Timer
}

const (
	containerGrace = 2 * time.Second
	maxContainers  = 64
)

// hold returns the name of a process's mount namespace, or "" if it is gone.
func (cs *containers) hold(pid uint32) string {
	name := proc.MountNamespace(int(pid))
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if name == "" || name == proc.OwnMountNamespace() || len(cs.held) >= maxContainers && cs.held[name] == nil {
		return name
	}
	namespace, err := os.Open(proc.Path(int(pid), "ns/mnt"))
	root := proc.OpenRoot(proc.Path(int(pid), "root")) // anew, since it may have changed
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
		return c.root.Path()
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
