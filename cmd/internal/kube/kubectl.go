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
	"time"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/internal/lazy"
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

// patience is how long a request may take. kubectl's --request-timeout would turn off its in-cluster credentials.
const patience = 30 * time.Second

// logLine matches what kubectl logs on its way to an error.
var logLine = lazy.Regexp(`(?m)^([IWE]\d{4} \d\d:|Warning: ).*`)

// output runs a command, and words its failure.
func output(cmd *exec.Cmd) ([]byte, error) {
	var out, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out, &stderr, time.Second
	err := cmd.Start()
	if err == nil {
		timeout := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }) // it may have just ended
		if err = cmd.Wait(); !timeout.Stop() {
			return nil, fmt.Errorf("kubectl: no answer within %v", patience)
		}
	}
	switch stdout, said := out.Bytes(), strings.Fields(logLine().ReplaceAllString(stderr.String(), "")); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return stdout, nil
	case errors.Is(err, exec.ErrNotFound):
		return nil, &diag.Message{Text: "there is no kubectl on PATH", Hint: "ktrace kube reaches the cluster through it"}
	default:
		return stdout, fmt.Errorf("kubectl: %s", cmp.Or(strings.Join(said, " "), err.Error()))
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
	cmd.Args = append(cmd.Args, "--output=json")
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
	needs := [][]string{{"create", "pods"}, {"get", "pods"}, {"list", "pods"}, {"delete", "pods"}, {"create", "pods", "--subresource=exec"}}
	lacks, failures := make([]string, len(needs)), make([]error, len(needs))
	var asking sync.WaitGroup
	for i, need := range needs {
		asking.Go(func() {
			answer, err := output(k.command(ctx, slices.Concat([]string{"auth", "can-i"}, need)...))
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
			Hint: "choose another with --namespace, or ask for a role that may create, get, list and delete pods, and create pods/exec",
		}
	}
	return cmp.Or(failures...)
}

// deletion starts the arguments that delete pods with no question, whatever the user's kuberc says.
func (k Kubectl) deletion(ctx context.Context) []string {
	if help, _ := output(k.background(ctx, "delete", "--help")); bytes.Contains(help, []byte("--interactive")) { // older ones never ask
		return []string{"delete", "pods", "--wait=false", "--interactive=false"}
	}
	return []string{"delete", "pods", "--wait=false"}
}
