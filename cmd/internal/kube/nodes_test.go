package kube

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
)

// standIn answers as a cluster of two nodes with one pod. With --forbid it refuses to list the nodes.
const standIn = `#!/bin/sh
case "$*" in
*--forbid*"get nodes"*) echo 'Error from server (Forbidden): nodes' >&2; exit 1 ;;
*"get nodes"*) echo '{"items": [{"metadata": {"name": "a"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}, {"metadata": {"name": "b"}}]}' ;;
*"get pods"*) echo '{"items": [{"metadata": {"name": "web-1", "namespace": "shop"}, "spec": {"nodeName": "a"}}]}' ;;
esac
`

func TestChoose(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/kubectl", []byte(standIn), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	for _, test := range []struct {
		Choice
		flag, want string
	}{
		{Choice{All: true}, "", "[{a false} {b true}]"},
		{Choice{Pods: []string{"shop/web-*"}}, "", "[{a false}]"},
		{Choice{Pods: []string{"shop/db-*"}}, "", "no pod that is on a node matches"},
		{Choice{Nodes: []string{"a", "c"}}, "", `no node matches "c"`},
		{Choice{Nodes: []string{"b"}, Pods: []string{"*/*"}}, "", "no node meets all"},
		{Choice{}, "", "nowhere to trace"},
		{Choice{Nodes: []string{"b"}}, "--forbid", "[{b false}]"},
		{Choice{Pods: []string{"shop/*"}}, "--forbid", "[{a false}]"},
		{Choice{Nodes: []string{"*"}}, "--forbid", "you may not list"},
	} {
		nodes, err := Kubectl{Flags: strings.Fields(test.flag)}.Choose(t.Context(), test.Choice)
		if got := fmt.Sprint(nodes, err); !strings.Contains(got, test.want) {
			t.Errorf("%+v %s: got %s, want %s", test.Choice, test.flag, got, test.want)
		}
	}
}

func TestManifestKeepsNamesAsText(t *testing.T) {
	const awkward = `a", "hostNetwork": "{{image}}`
	run := Run{Nodes: []Node{{Name: awkward}, {Name: "down", NotReady: true}}, Image: "ktrace"}
	var pods struct{ Items []item }
	if err := json.Unmarshal(run.Manifest(), &pods); err != nil {
		t.Fatal(err)
	}
	if len(pods.Items) != 1 || pods.Items[0].Spec.NodeName != awkward {
		t.Errorf("got %+v", pods.Items)
	}
}
