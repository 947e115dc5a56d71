package container

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestNamesOf(t *testing.T) {
	id := strings.Repeat("ab12", 16)
	const kubernetes = `{"io.kubernetes.container.name": "app", "io.kubernetes.pod.name": "web-1", "io.kubernetes.pod.namespace": "shop"}`
	inPod := Names{"app", "shop/web-1"}
	for name, test := range map[string]struct {
		cgroup, file, text string
		want               Names
	}{
		"containerd": {
			"/kubepods/x.slice:cri-containerd:ID", "/run/k3s/containerd/" + containerdTasks + "/k8s.io/ID/config.json",
			`{"annotations": {"io.kubernetes.cri.container-name": "app", "io.kubernetes.cri.sandbox-name": "web-1", "io.kubernetes.cri.sandbox-namespace": "shop"}}`, inPod,
		},
		"ctr":              {"/default/mine", "/run/containerd/" + containerdTasks + "/default/mine/config.json", "{}", Names{Container: "mine"}},
		"CRI-O":            {"/crio-ID.scope", "/run/containers/storage/overlay-containers/ID/userdata/config.json", `{"annotations": ` + kubernetes + "}", inPod},
		"Docker":           {"/system.slice/docker-ID.scope", "/var/lib/docker/containers/ID/config.v2.json", `{"Name": "/db"}`, Names{Container: "db"}},
		"Docker in a pod":  {"/docker/ID", "/var/lib/docker/containers/ID/config.v2.json", `{"Name": "/k8s_app", "Config": {"Labels": ` + kubernetes + "}}", inPod},
		"rootless Podman":  {"/libpod-ID.scope", "/home/u/.local/share/containers/storage/vfs-containers/containers.json", `[{"id": "ID", "names": ["cache"]}]`, Names{Container: "cache"}},
		"Podman's monitor": {"/libpod-conmon-ID.scope", "/var/lib/containers/storage/vfs-containers/containers.json", `[{"id": "ID", "names": ["cache"]}]`, Names{}},
		"kubelet's link":   {"/kubepods/ID", "/var/log/containers/web-1_shop_app-ID.log", "", inPod},
		"damaged file":     {"/docker/ID", "/var/lib/docker/containers/ID/config.v2.json", `{"Name": "/d`, Names{Container: id[:12]}},
		"service":          {"/system.slice/ssh.service", "/unrelated", "", Names{Container: "ssh.service"}},
	} {
		root, withID := t.TempDir(), strings.NewReplacer("ID", id).Replace
		file := root + withID(test.file)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(withID(test.text)), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := host(root).namesOf(withID(test.cgroup), Names{}); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestSelectorChooses(t *testing.T) {
	const cgroup = "/kubepods/burstable/one"
	for _, test := range []struct {
		Selector
		want bool
	}{
		{Selector{Cgroups: []string{"/sys/fs/cgroup/kubepods"}}, true},
		{Selector{Cgroups: []string{"kubepods/*"}}, true},
		{Selector{Cgroups: []string{"burstable"}}, false},
		{Selector{Containers: []string{"db", "a*"}}, true},
		{Selector{Containers: []string{"app"}, Pods: []string{"*/db-*"}}, false},
		{Selector{Containers: []string{"app"}, Pods: []string{"*/web-*"}}, true},
	} {
		if got := test.chooses(cgroup, Names{"app", "shop/web-1"}); got != test.want {
			t.Errorf("%s: got %v", test.Selector, got)
		}
	}
	if (Selector{Containers: []string{"*"}}).chooses(cgroup, Names{}) {
		t.Error("--container * chose a cgroup that is no container")
	}
}
