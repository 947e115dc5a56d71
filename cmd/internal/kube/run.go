// Package kube runs an object on the nodes of a Kubernetes cluster, with nothing installed there.
//
// Each node gets a privileged pod whose own process only holds it open. The tracer is started in
// it by "kubectl exec", so that what is traced reaches no log: the object goes in on standard input,
// and the recording comes back on standard output. Four things see to it that nothing stays behind.
// A tracer ends when its client's heartbeat does, the pod's process ends with the tracer, the pod
// has a deadline, and a janitor that outlives ktrace deletes it.
package kube

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/recording"
)

// slowAfter is when a node that has not started, or not ended, is named.
const slowAfter = 15 * time.Second

// Run is one trace of some nodes.
type Run struct {
	Kubectl Kubectl
	Nodes   []Node
	Image   string
	Request Request
	// Timeout is how long a node has to start and, once it is told to, to end. Duration is how long it traces at most.
	Timeout, Duration time.Duration

	Fleet recording.Fleet

	name     string
	deletion []string
	sink     event.Sink
	// stop ends the trace, as Ctrl-C does.
	stop context.CancelFunc

	mu     sync.Mutex
	result Result
	// broken is the first error of the sink.
	broken error
}

// Result is how the nodes fared.
type Result struct {
	// Failed names those that gave no recording, or only a part of one.
	Failed []string
	// ExitCode is the greatest that the script has passed to exit.
	ExitCode int
}

func (r *Run) id() string {
	if r.name == "" {
		r.name = strings.ToLower(rand.Text()[:10])
	}
	return r.name
}

// Trace writes the nodes' events to the sink that open makes, and closes it. When ctx is done the tracers stop, and send their results.
func (r *Run) Trace(ctx context.Context, open func() (event.Sink, error)) (_ Result, err error) {
	if err := r.Kubectl.checkPermissions(ctx); err != nil {
		return Result{}, cmp.Or(ctx.Err(), err)
	}
	if r.sink, err = open(); err != nil {
		return Result{}, err
	}
	r.deletion = r.Kubectl.deletion(context.WithoutCancel(ctx))
	janitor, err := r.startJanitor()
	if err != nil {
		return Result{}, errors.Join(err, r.sink.Close())
	}
	ctx, r.stop = context.WithCancel(ctx)
	var helpers, tracers sync.WaitGroup
	flushing, stopFlushing := context.WithCancel(context.Background())
	helpers.Go(func() { r.sweep(flushing) })
	helpers.Go(func() {
		for ticks := time.Tick(100 * time.Millisecond); flushing.Err() == nil; <-ticks {
			r.noteBroken(r.Fleet.Flush(r.sink))
		}
	})
	r.start(ctx, janitor, &tracers)
	tracers.Wait()
	stopFlushing()
	helpers.Wait()
	slices.Sort(r.result.Failed)
	return r.result, errors.Join(cmp.Or(r.broken, r.sink.Close()), janitor.finish())
}

func (r *Run) noteBroken(err error) {
	if err == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.broken = cmp.Or(r.broken, err)
	r.stop()
}

func (r *Run) tell(node int, level event.Level, format string, args ...any) {
	r.noteBroken(r.Fleet.Tell(r.sink, r.Nodes[node].Name, &event.Message{Level: level, Text: fmt.Sprintf(format, args...)}))
}

func (r *Run) fail(node int, format string, args ...any) {
	r.tell(node, event.Error, format, args...)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Failed = append(r.result.Failed, r.Nodes[node].Name)
}

// start creates the pods, and traces in each as soon as it runs. It returns when none is left to wait for.
func (r *Run) start(ctx context.Context, j *janitor, tracers *sync.WaitGroup) {
	var waiting []int
	for i, node := range r.Nodes {
		if node.NotReady {
			r.fail(i, "the node is not ready")
		} else {
			waiting = append(waiting, i)
		}
	}
	if len(waiting) == 0 {
		return
	}
	refusal := cmp.Or(r.createPods(j), errors.New("its pod has been deleted"))
	slow := map[int]bool{}
	for began := time.Now(); len(waiting) > 0; pause(ctx, time.Second/2) {
		pods, err := list(r.Kubectl.background(ctx, "get", "pods", r.selector()))
		waiting = slices.DeleteFunc(waiting, func(i int) bool {
			index := slices.IndexFunc(pods, func(pod item) bool { return pod.Metadata.Name == r.podName(i) })
			state, isFinal := cmp.Or(err, refusal).Error(), err == nil
			if index >= 0 {
				state, isFinal = pods[index].state()
			}
			switch waited := time.Since(began); {
			case ctx.Err() != nil:
				r.fail(i, "the trace ended before the node's pod ran")
			case index >= 0 && pods[index].Status.Phase == "Running":
				tracers.Go(func() { r.traceOn(ctx, i) })
			case isFinal:
				r.fail(i, "the node's pod cannot run: %s", state)
			case waited > r.Timeout:
				r.fail(i, "the node's pod did not run within the --timeout of %v: %s", r.Timeout, state)
			case waited > slowAfter && !slow[i]:
				slow[i] = true
				r.tell(i, event.Note, "still waiting for the node's pod: %s", state)
				return false
			default:
				return false
			}
			return true
		})
	}
}

// pause reports false if ctx was done first.
func pause(ctx context.Context, span time.Duration) bool {
	select {
	case <-time.After(span):
		return true
	case <-ctx.Done():
		return false
	}
}

func (r *Run) traceOn(ctx context.Context, node int) {
	alive, kill := context.WithCancelCause(context.Background())
	defer kill(nil)
	cmd := r.Kubectl.background(alive, "exec", "--stdin", r.podName(node), "--container=tracer", "--", imageProgram, NodeCommand, "trace", r.podName(node))
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	stderr, errErr := cmd.StderrPipe()
	if err := cmp.Or(inErr, outErr, errErr, cmd.Start()); err != nil {
		r.fail(node, "%v", err)
		return
	}
	go r.Request.send(stdin, ctx.Done(), alive.Done())
	progress := &watchdog{Reader: stdout}
	go r.watch(ctx, alive, kill, node, progress)
	var said sync.WaitGroup
	said.Go(func() { r.relay(node, stderr) })

	reader, err := recording.NewReader(progress)
	if err == nil {
		err = r.Fleet.Follow(r.sink, recording.Node{Name: r.Nodes[node].Name, Reader: reader})
	}
	if errors.Is(err, recording.ErrSink) {
		r.noteBroken(err)
	}
	if err != nil && !progress.ended.Load() {
		kill(err)
	}
	_, _ = io.Copy(io.Discard, stdout) // nothing follows a whole recording
	said.Wait()
	exit, _ := errors.AsType[*exec.ExitError](cmd.Wait())
	switch {
	case err == nil && exit != nil:
		r.mu.Lock()
		r.result.ExitCode = max(r.result.ExitCode, exit.ExitCode())
		r.mu.Unlock()
	case err == nil, errors.Is(err, recording.ErrSink):
	case alive.Err() != nil:
		r.fail(node, "%v", context.Cause(alive))
	case reader == nil:
		r.fail(node, "the tracer did not start")
	default:
		r.fail(node, "the tracer has broken off")
	}
}

// relay passes on what a node's ktrace, or kubectl, has to say.
func (r *Run) relay(node int, stderr io.Reader) {
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if line := lines.Text(); strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "command terminated with exit code") {
			r.noteBroken(r.Fleet.Tell(r.sink, r.Nodes[node].Name, &event.Message{Level: event.Relayed, Text: line}))
		}
	}
	_, _ = io.Copy(io.Discard, stderr) // after a line that is too long
}
