// Package container names the cgroups of containers, pods and services, and follows them as they come and go.
//
// The names come from the files that the runtimes keep, never from their sockets. Those
// files hold each container's environment too, so they are decoded into types that have room only for names.
package container

import (
	"cmp"
	"encoding/json"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// Names says what a cgroup belongs to. Either may be empty.
type Names struct {
	Container string
	// Pod is "namespace/name".
	Pod string
}

var (
	// A container's cgroup is its id, with the systemd driver as in docker-ID.scope or x.slice:cri-containerd:ID.
	containerFolder = lazy.Regexp(`(?:^|[-:])([0-9a-f]{64})(?:\.scope)?$`)
	podFolder       = lazy.Regexp(`(?:^|-)pod[-_0-9a-f]{32,36}(?:\.slice)?$`)
)

// containerdStates are where containerd, and the distributions that embed it, keep a bundle for each task.
var containerdStates = []string{
	"/run/containerd", "/run/k3s/containerd", "/run/k0s/containerd", "/var/snap/microk8s/common/run/containerd",
}

// host is the files of the machine, under a prefix from proc.RootPath.
type host string

// namesOf names a cgroup, given the names of its parent.
func (h host) namesOf(cgroup string, parent Names) Names {
	base := path.Base(cgroup)
	if match := containerFolder().FindStringSubmatch(base); match != nil && !strings.Contains(base, "conmon-") {
		id := match[1]
		for _, find := range []func(string) Names{h.fromContainerd, h.fromDocker, h.fromCRIO, h.fromPodman, h.fromKubeletLogs} {
			if names := find(id); names.Container != "" {
				return names
			}
		}
		return Names{Container: id[:12]}
	}
	if strings.HasSuffix(base, ".service") {
		return Names{base, parent.Pod}
	}
	// containerd's own clients choose the id, and the cgroup is /NAMESPACE/ID.
	for _, state := range containerdStates {
		if _, found := proc.Resolve(string(h), path.Join(state, containerdTasks, cgroup, "config.json")); found {
			return Names{Container: base}
		}
	}
	return parent
}

const containerdTasks = "io.containerd.runtime.v2.task"

// labels has the keys under which each runtime keeps the names.
type labels struct {
	CRIContainer string `json:"io.kubernetes.cri.container-name"`
	CRIPod       string `json:"io.kubernetes.cri.sandbox-name"`
	CRINamespace string `json:"io.kubernetes.cri.sandbox-namespace"`
	Container    string `json:"io.kubernetes.container.name"`
	Pod          string `json:"io.kubernetes.pod.name"`
	Namespace    string `json:"io.kubernetes.pod.namespace"`
	Nerdctl      string `json:"nerdctl/name"`
}

func (l labels) names() Names {
	pod, namespace := cmp.Or(l.CRIPod, l.Pod), cmp.Or(l.CRINamespace, l.Namespace)
	if pod == "" {
		return Names{Container: l.Nerdctl}
	}
	// The container that only holds a pod's namespaces is called so by CRI-O and by cAdvisor.
	return Names{cmp.Or(l.CRIContainer, l.Container, "POD"), namespace + "/" + pod}
}

type bundle struct{ Annotations labels }

func (h host) fromContainerd(id string) Names {
	for _, state := range containerdStates {
		for _, namespace := range h.list(path.Join(state, containerdTasks)) {
			if names := read[bundle](h, path.Join(namespace, id, "config.json")).Annotations.names(); names.Container != "" {
				return names
			}
		}
	}
	return Names{}
}

func (h host) fromCRIO(id string) Names {
	for _, driver := range h.list("/run/containers/storage") {
		if names := read[bundle](h, path.Join(driver, id, "userdata/config.json")).Annotations.names(); names.Container != "" {
			return names
		}
	}
	return Names{}
}

func (h host) fromDocker(id string) Names {
	type daemon struct {
		DataRoot string `json:"data-root"`
	}
	type container struct {
		Name   string
		Config struct{ Labels labels }
	}
	root := cmp.Or(read[daemon](h, "/etc/docker/daemon.json").DataRoot, "/var/lib/docker")
	found := read[container](h, path.Join(root, "containers", id, "config.v2.json"))
	return cmp.Or(found.Config.Labels.names(), Names{Container: strings.TrimPrefix(found.Name, "/")})
}

func (h host) fromPodman(id string) Names {
	type container struct {
		ID    string
		Names []string
	}
	stores := []string{"/var/lib/containers/storage"}
	for _, home := range h.list("/home") {
		stores = append(stores, home+"/.local/share/containers/storage")
	}
	for _, store := range stores {
		for _, driver := range h.list(store) {
			if !strings.HasSuffix(driver, "-containers") {
				continue
			}
			for _, c := range slices.Concat(read[[]container](h, driver+"/containers.json"), read[[]container](h, driver+"/volatile-containers.json")) {
				if c.ID == id && len(c.Names) > 0 {
					return Names{Container: c.Names[0]}
				}
			}
		}
	}
	return Names{}
}

// fromKubeletLogs serves any other runtime, once the container has started: the kubelet makes a link POD_NAMESPACE_CONTAINER-ID.log.
func (h host) fromKubeletLogs(id string) Names {
	for _, link := range h.list("/var/log/containers") {
		name, found := strings.CutSuffix(path.Base(link), "-"+id+".log")
		if parts := strings.Split(name, "_"); found && len(parts) == 3 {
			return Names{parts[2], parts[1] + "/" + parts[0]}
		}
	}
	return Names{}
}

// list returns the paths in a folder, if there is one.
func (h host) list(folder string) (paths []string) {
	if resolved, found := proc.Resolve(string(h), folder); found {
		entries, _ := os.ReadDir(resolved) // what cannot be read has no names
		for _, entry := range entries {
			paths = append(paths, path.Join(folder, entry.Name()))
		}
	}
	return paths
}

// read gives the zero value for a file that is missing or damaged. Some belong to users, so it waits for none and trusts no size.
func read[T any](h host, name string) T {
	const largest = 16 << 20
	value, _ := proc.WithTimeout(func() (value T, err error) {
		resolved, _ := proc.Resolve(string(h), name)
		file, err := proc.Open(resolved)
		if err != nil {
			return value, err
		}
		defer file.Close()
		return value, json.NewDecoder(io.LimitReader(file, largest)).Decode(&value)
	})
	return value
}
