package container

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/ktrace/ktrace/internal/system/proc"
)

const (
	cgroupFolder = "/sys/fs/cgroup"
	// maxRemembered is how many cgroups keep their names after they have gone. docs/reference/limits.md states it.
	maxRemembered = 1 << 16
)

var errVersion1 = errors.New("containers are told apart by version 2 cgroups, and this host has mounted none: " +
	"boot it with systemd.unified_cgroup_hierarchy=1, or name processes with -p")

// A Filter is told which cgroups a Selector chooses. What lies inside a chosen one is chosen too, untold.
type Filter interface {
	// Decide is called once for each cgroup, parents first, and again if a pod's becomes chosen.
	Decide(id uint64, chosen bool)
	// Forget is for a chosen one that has gone.
	Forget(id uint64)
}

// Tracker knows the cgroups of a machine. It is safe for concurrent use.
type Tracker struct {
	host     host
	mount    string
	selector Selector

	mu      sync.Mutex
	filter  Filter
	watcher *fsnotify.Watcher
	byPath  map[string]*cgroup
	names   map[uint64]Names
	gone    []uint64 // oldest first
	// stale is when the next search for an unknown id may start.
	stale time.Time
	// unwatched is why some folder is not watched.
	unwatched error
}

type cgroup struct {
	id uint64
	// chosen is set on the topmost of the cgroups that are, and inside on the rest.
	chosen, inside bool
}

// Open reads the cgroups that there are. From a container that has the host's pids, it reads the host's.
func Open(selector Selector) (*Tracker, error) {
	if err := selector.Check(); err != nil {
		return nil, err
	}
	for _, root := range []string{proc.RootPath(1), ""} {
		for _, mount := range []string{root + cgroupFolder, root + cgroupFolder + "/unified"} {
			if _, err := proc.CgroupID(mount); err == nil {
				return open(host(root), mount, selector), nil
			}
		}
	}
	return nil, errVersion1
}

func open(h host, mount string, selector Selector) *Tracker {
	t := &Tracker{host: h, mount: mount, selector: selector, byPath: map[string]*cgroup{}, names: map[uint64]Names{}}
	t.scan("/")
	return t
}

// Watch follows the cgroups from now on. The filter may be nil. It calls warn, once, if some can come and go unseen.
func (t *Tracker) Watch(filter Filter, warn func(text string)) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.watcher, err = fsnotify.NewWatcher(); err != nil {
		return fmt.Errorf("cannot watch for new containers: %w", err)
	}
	t.filter = filter
	clear(t.byPath)
	t.scan("/")
	go t.follow(t.watcher, warn)
	return nil
}

func (t *Tracker) follow(watcher *fsnotify.Watcher, warn func(string)) {
	var polls <-chan time.Time
	for {
		t.mu.Lock()
		if t.unwatched != nil && polls == nil {
			warn(fmt.Sprintf("new containers are looked for only once a second, since they cannot be watched (see fs.inotify.max_user_watches): %v", t.unwatched))
			polls = time.Tick(time.Second)
		}
		t.mu.Unlock()
		changed := "/"
		select {
		case e, open := <-watcher.Events:
			if !open {
				return
			}
			if changed = strings.TrimPrefix(e.Name, t.mount); !e.Has(fsnotify.Create | fsnotify.Remove) {
				continue
			}
		case <-watcher.Errors: // the queue has overflowed
		case <-polls:
		}
		t.mu.Lock()
		t.scan(path.Join("/", changed))
		t.mu.Unlock()
	}
}

// scan brings a cgroup up to date, and all that lie inside it.
func (t *Tracker) scan(name string) {
	id, isFolder := proc.FolderID(t.mount + name)
	if known := t.byPath[name]; known != nil && known.id != id {
		t.remove(name, known)
	}
	if !isFolder {
		return
	}
	if t.byPath[name] == nil {
		t.add(name, id)
	}
	entries, _ := os.ReadDir(t.mount + name) // it may just have gone
	for _, entry := range entries {
		if entry.IsDir() {
			t.scan(path.Join(name, entry.Name()))
		}
	}
}

func (t *Tracker) add(name string, id uint64) {
	if t.watcher != nil {
		if err := t.watcher.Add(t.mount + name); err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, fsnotify.ErrClosed) {
			t.unwatched = err
		}
	}
	parent := t.byPath[path.Dir(name)]
	if parent == nil {
		parent = &cgroup{}
	}
	names := t.host.namesOf(name, t.names[parent.id])
	c := &cgroup{id: id, inside: parent.chosen || parent.inside}
	t.byPath[name], t.names[id] = c, names
	if c.chosen = !c.inside && t.selector.chooses(name, names); c.chosen && len(t.selector.Containers)+len(t.selector.Cgroups) == 0 &&
		podFolder().MatchString(path.Base(path.Dir(name))) {
		// The pod's later containers are then traced from their first instruction.
		parent.chosen = true
		t.decide(parent.id, true)
	}
	t.decide(id, c.chosen)
}

func (t *Tracker) decide(id uint64, chosen bool) {
	if t.filter != nil {
		t.filter.Decide(id, chosen)
	}
}

func (t *Tracker) remove(name string, c *cgroup) {
	delete(t.byPath, name)
	if c.chosen && t.filter != nil {
		t.filter.Forget(c.id)
	}
	if t.gone = append(t.gone, c.id); len(t.gone) > maxRemembered {
		delete(t.names, t.gone[0])
		t.gone = t.gone[1:]
	}
}

// Names reports false for a cgroup that has never been seen, or is long gone.
func (t *Tracker) Names(id uint64) (Names, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.names[id]; !known && time.Now().After(t.stale) { // its notice may be on the way
		start := time.Now()
		t.scan("/")
		if _, known = t.names[id]; !known {
			t.stale = time.Now().Add(9 * time.Since(start))
		}
	}
	names, known := t.names[id]
	return names, known
}

// Processes lists those in the chosen cgroups that run some program.
func (t *Tracker) Processes() (pids []int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, c := range t.byPath {
		if !c.chosen && !c.inside {
			continue
		}
		listed, _ := os.ReadFile(t.mount + name + "/cgroup.procs") // it may just have gone
		for field := range strings.FieldsSeq(string(listed)) {
			if pid, _ := strconv.Atoi(field); pid != 0 && proc.MountNamespace(pid) != "" {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// ChoosesAny reports whether any cgroup is chosen now.
func (t *Tracker) ChoosesAny() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.byPath {
		if c.chosen {
			return true
		}
	}
	return false
}

// Close stops watching, and tells the filter no more. The names stay.
func (t *Tracker) Close() error {
	t.mu.Lock()
	watcher := t.watcher
	t.filter = nil
	t.mu.Unlock()
	if watcher == nil {
		return nil
	}
	return watcher.Close()
}
