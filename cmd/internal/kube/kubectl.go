package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/ktrace/ktrace/bpf/diag"
)

// Kubectl runs the user's own kubectl, which brings their credentials and plugins.
type Kubectl struct {
	// Flags choose the cluster, and the namespace of the tracers' pods.
	Flags []string
}

func (k Kubectl) command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "kubectl", slices.Concat(k.Flags, args)...)
}

// background is command, in a group that Ctrl-C does not reach: the nodes still have their results to send.
func (k Kubectl) background(ctx context.Context, args ...string) *exec.Cmd {
	cmd := k.command(ctx, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// output runs a command, and words its failure.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	switch said := strings.TrimSpace(stderr.String()); {
	case err == nil:
		return stdout, nil
	case errors.Is(err, exec.ErrNotFound):
		return nil, &diag.Message{Text: "there is no kubectl on PATH", Hint: "ktrace kube reaches the cluster through it"}
	default:
		return stdout, fmt.Errorf("kubectl: %s", cmp.Or(said[strings.LastIndexByte(said, '\n')+1:], err.Error()))
	}
}

// item is what ktrace reads of a pod or a node.
type item struct {
	Metadata struct{ Name, Namespace string }
	Spec     struct{ NodeName string }
	Status   struct {
		Phase, Reason, Message string
		Conditions             []struct{ Type, Status string }
		ContainerStatuses      []struct {
			State struct {
				Waiting, Terminated struct{ Reason, Message string }
			}
		}
	}
}

func list(cmd *exec.Cmd) ([]item, error) {
	cmd.Args = append(cmd.Args, "--output=json", "--request-timeout=30s")
	text, err := output(cmd)
	if err != nil {
		return nil, err
	}
	var found struct{ Items []item }
	if err := json.Unmarshal(text, &found); err != nil {
		return nil, fmt.Errorf("kubectl gave no list: %w", err)
	}
	return found.Items, nil
}

// checkPermissions is done first, since a pod that may be created and not deleted would stay.
func (k Kubectl) checkPermissions(ctx context.Context) error {
	needs := [][]string{{"create", "pods"}, {"list", "pods"}, {"delete", "pods"}, {"create", "pods", "--subresource=exec"}}
	lacks, failures := make([]string, len(needs)), make([]error, len(needs))
	var asking sync.WaitGroup
	for i, need := range needs {
		asking.Go(func() {
			answer, err := output(k.command(ctx, slices.Concat([]string{"auth", "can-i", "--request-timeout=30s"}, need)...))
			if bytes.HasPrefix(answer, []byte("no")) {
				lacks[i] = strings.Replace(strings.Join(need, " "), " --subresource=", "/", 1)
			} else {
				failures[i] = err
			}
		})
	}
	asking.Wait()
	if lacks = slices.DeleteFunc(lacks, func(lack string) bool { return lack == "" }); len(lacks) > 0 {
		return &diag.Message{
			Text: "in the tracers' namespace, you may not " + strings.Join(lacks, ", or "),
			Hint: "choose another with --namespace, or ask for a role that may create, list and delete pods, and create pods/exec",
		}
	}
	return cmp.Or(failures...)
}
