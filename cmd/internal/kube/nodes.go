package kube

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/internal/system/container"
)

// Choice says which nodes to trace on. All that is set must be met.
type Choice struct {
	// Nodes and Pods hold globs, and Selector is one of labels.
	Nodes, Pods []string
	Selector    string
	All         bool
}

// Node is one that is chosen.
type Node struct {
	Name string
	// NotReady is set if the cluster says so.
	NotReady bool
}

// Choose returns the nodes by name.
func (k Kubectl) Choose(ctx context.Context, c Choice) (nodes []Node, err error) {
	if len(c.Nodes)+len(c.Pods) == 0 && c.Selector == "" && !c.All {
		return nil, &diag.Message{Text: "there is nowhere to trace", Hint: "choose with --pod NAMESPACE/NAME, --node NAME, --selector LABELS or --all-nodes"}
	}
	if err := (container.Selector{Containers: c.Nodes, Pods: c.Pods}).Check(); err != nil {
		return nil, err
	}
	hosts, err := k.hostsOf(ctx, c.Pods)
	if err != nil {
		return nil, err
	}
	known, err := list(k.command(ctx, "get", "nodes", "--selector="+c.Selector))
	if err != nil {
		return c.withoutList(hosts, err)
	}
	for _, node := range known {
		if name := node.Metadata.Name; container.Matches(c.Nodes, name) && container.Matches(hosts, name) {
			isReady := slices.Contains(node.Status.Conditions, struct{ Type, Status string }{"Ready", "True"})
			nodes = append(nodes, Node{name, !isReady})
		}
	}
	for _, pattern := range c.Nodes {
		if !slices.ContainsFunc(known, func(node item) bool { return container.Matches([]string{pattern}, node.Metadata.Name) }) {
			return nil, fmt.Errorf("no node matches %q", pattern)
		}
	}
	if len(nodes) == 0 {
		return nil, &diag.Message{Text: "no node meets all of --node, --selector and --pod", Hint: `"kubectl get nodes --show-labels" lists them`}
	}
	return nodes, nil
}

// withoutList is for a user who may not list nodes, and has named them or their pods.
func (c Choice) withoutList(hosts []string, why error) (nodes []Node, err error) {
	if !strings.Contains(why.Error(), "Forbidden") {
		return nil, why
	}
	if len(hosts) == 0 && !strings.ContainsAny(strings.Join(c.Nodes, ""), "*?[") {
		hosts = c.Nodes
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		if container.Matches(c.Nodes, name) {
			nodes = append(nodes, Node{Name: name})
		}
	}
	if len(nodes) == 0 || c.Selector != "" {
		return nil, &diag.Message{Text: "you may not list the cluster's nodes", Hint: "name each with --node, or choose them with --pod"}
	}
	return nodes, nil
}

// hostsOf returns the nodes on which some pods run.
func (k Kubectl) hostsOf(ctx context.Context, patterns []string) ([]string, error) {
	hosts := map[string]bool{}
	for _, pattern := range patterns {
		namespace, _, _ := strings.Cut(pattern, "/")
		where := "--namespace=" + namespace
		if strings.ContainsAny(namespace, "*?[") {
			where = "--all-namespaces"
		}
		pods, err := list(k.command(ctx, "get", "pods", where, "--field-selector=status.phase!=Succeeded,status.phase!=Failed"))
		if err != nil {
			return nil, fmt.Errorf("cannot find the pods %s: %w", pattern, err)
		}
		pods = slices.DeleteFunc(pods, func(pod item) bool {
			return pod.Spec.NodeName == "" || !container.Matches([]string{pattern}, pod.Metadata.Namespace+"/"+pod.Metadata.Name)
		})
		if len(pods) == 0 {
			return nil, fmt.Errorf("no pod that is on a node matches %q", pattern)
		}
		for _, pod := range pods {
			hosts[pod.Spec.NodeName] = true
		}
	}
	return slices.Sorted(maps.Keys(hosts)), nil
}
