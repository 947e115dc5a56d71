package kube

import (
	"bytes"
	"cmp"
	"context"
	_ "embed" // for the pod
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

//go:embed pod.json.tmpl
var podTemplate string

const (
	// NodeCommand is the hidden command of ktrace that runs in the pods.
	NodeCommand = "kube-node"
	// imageProgram is where the image has ktrace.
	imageProgram = "/ktrace"
	// lastWords is how long a node has for its results, after its time is up.
	lastWords = 5 * time.Minute
)

func (r *Run) podName(node int) string { return "ktrace-" + r.id() + "-" + strconv.Itoa(node) }
func (r *Run) selector() string        { return "--selector=app.kubernetes.io/instance=" + r.id() }

func quoted[T string | []string](value T) string {
	text, _ := json.Marshal(value) // strings cannot fail
	return string(text)
}

// Manifest returns the pods as a list that kubectl takes.
func (r *Run) Manifest() []byte {
	var pods []string
	for i, node := range r.Nodes {
		if node.NotReady {
			continue
		}
		pods = append(pods, strings.NewReplacer(
			"{{name}}", quoted(r.podName(i)), "{{run}}", quoted(r.id()), "{{node}}", quoted(node.Name), "{{image}}", quoted(r.Image),
			"{{deadline}}", strconv.Itoa(int((r.Timeout+r.Duration+lastWords).Seconds())),
			"{{command}}", quoted([]string{imageProgram, NodeCommand, "hold", r.podName(i), r.Timeout.String()}),
		).Replace(strings.TrimSpace(podTemplate)))
	}
	return []byte(`{"apiVersion": "v1", "kind": "List", "items": [` + strings.Join(pods, ", ") + "]}\n")
}

// A janitor deletes a run's pods once nobody holds its lifeline, which the kernel sees to even if ktrace is killed.
type janitor struct {
	cmd      *exec.Cmd
	lifeline *os.File
	selector string
}

func (r *Run) startJanitor() (*janitor, error) {
	// It is given the selector, the deletion and kubectl's flags. It ends when it has seen that the pods are gone.
	const script = `read -r _; selector=$1 deletion=$2; shift 2
		for pause in 1 5 0; do
			timeout 20 kubectl "$@" $deletion "$selector" && left=$(timeout 20 kubectl "$@" get pods "$selector" --output=name) && [ -z "$left" ] && exit
			sleep $pause
		done; exit 1`
	// --force is for a node that no longer answers.
	deletion := strings.Join(r.deletion, " ") + " --force --grace-period=0"
	input, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	cmd := exec.CommandContext(context.Background(), "sh", slices.Concat([]string{"-c", script, "sh", r.selector(), deletion}, r.Kubectl.Flags)...)
	cmd.Stdin, cmd.SysProcAttr = input, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, lifeline.Close())
	}
	return &janitor{cmd, lifeline, r.selector()}, nil
}

func (j *janitor) finish() error {
	if j.lifeline.Close(); j.cmd.Wait() != nil {
		return fmt.Errorf("the pods could not be deleted. They stop by themselves, and a later run removes them, as does: kubectl delete pods %s", j.selector)
	}
	return nil
}

// createPods may succeed for some.
func (r *Run) createPods(j *janitor) error {
	cmd := r.Kubectl.background(context.Background(), "create", "--filename=-", "--validate=false")
	// While this holds the lifeline too, the janitor cannot delete the pods before they are there.
	cmd.Stdin, cmd.ExtraFiles = bytes.NewReader(r.Manifest()), []*os.File{j.lifeline}
	_, err := output(cmd)
	if err != nil && strings.Contains(err.Error(), "PodSecurity") {
		return errors.New("the namespace forbids privileged pods: choose one with --namespace that has the label pod-security.kubernetes.io/enforce=privileged")
	}
	return err
}

// sweep removes the pods that have ended after their client lost the cluster. If that fails, a later run tries again.
func (r *Run) sweep(ctx context.Context) {
	ended := []string{
		"--selector=app.kubernetes.io/name=ktrace-tracer,app.kubernetes.io/instance!=" + r.id(), "--field-selector=status.phase!=Pending,status.phase!=Running",
	}
	_, _ = output(r.Kubectl.background(ctx, slices.Concat(r.deletion, ended)...))
}

// state says what a pod that does not run is at, and whether it never will.
func (pod *item) state() (text string, isFinal bool) {
	reason, message := pod.Status.Reason, pod.Status.Message
	for _, c := range pod.Status.ContainerStatuses {
		reason = cmp.Or(reason, c.State.Waiting.Reason, c.State.Terminated.Reason)
		message = cmp.Or(message, c.State.Waiting.Message, c.State.Terminated.Message)
	}
	isFinal = slices.Contains([]string{"Failed", "Succeeded"}, pod.Status.Phase) ||
		slices.Contains([]string{"ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}, reason)
	return strings.TrimSuffix(cmp.Or(reason, pod.Status.Phase)+": "+message, ": "), isFinal
}
