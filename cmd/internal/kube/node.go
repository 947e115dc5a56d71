package kube

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// Request is the first line that a tracer reads. Each further byte is a heartbeat, or asks it to stop.
type Request struct {
	// Object is the ELF file, and Args what a built tracer's record command would be given.
	Object []byte
	Args   []string
}

const (
	heartbeat, stopRequest = '.', 's'
	heartbeatEvery         = 2 * time.Second
	// clientPatience is how long a tracer goes on without a heartbeat. docs/reference/kubernetes.md states it.
	clientPatience = 30 * time.Second
)

// send returns when the tracer has gone.
func (r Request) send(tracer io.Writer, stopping, ended <-chan struct{}) {
	err := json.NewEncoder(tracer).Encode(r)
	for ticks := time.Tick(heartbeatEvery); err == nil; {
		select {
		case <-ticks:
			_, err = tracer.Write([]byte{heartbeat})
		case <-stopping:
			stopping = nil
			_, err = tracer.Write([]byte{stopRequest})
		case <-ended:
			return
		}
	}
}

// The pod's two processes meet at an abstract socket, which needs no file system.
func socketOf(pod string) *net.UnixAddr { return &net.UnixAddr{Name: "@" + pod, Net: "unix"} }

// Hold is the pod's own process. It returns when the tracer has gone, or has not come in time.
func Hold(ctx context.Context, pod string, timeout time.Duration) error {
	listener, err := net.ListenUnix("unix", socketOf(pod))
	if err != nil {
		return err
	}
	defer listener.Close()
	context.AfterFunc(ctx, func() { listener.Close() })
	if err := listener.SetDeadline(time.Now().Add(timeout + clientPatience)); err != nil {
		return err
	}
	tracer, err := listener.Accept()
	if err != nil {
		return fmt.Errorf("no tracer has come: %w", err)
	}
	defer tracer.Close()
	context.AfterFunc(ctx, func() { tracer.Close() })
	_, _ = io.Copy(io.Discard, tracer) // however it ends
	// The end of this process ends the container, and the last of the recording may be on its way.
	pause(ctx, clientPatience)
	return nil
}

// Serve is the tracer's side. It gives trace a context that is done when the client asks it to stop, and calls abandon when the client has gone.
func Serve(ctx context.Context, pod string, client io.Reader, abandon func(), trace func(context.Context, Request) error) error {
	holder, err := net.DialUnix("unix", nil, socketOf(pod))
	for try := 0; err != nil && try < 100 && pause(ctx, 100*time.Millisecond); try++ { // the pod runs a moment before its process listens
		holder, err = net.DialUnix("unix", nil, socketOf(pod))
	}
	if err != nil {
		return fmt.Errorf("the pod's own process does not answer: %w", err)
	}
	defer holder.Close()
	silence := time.AfterFunc(clientPatience, abandon)
	defer silence.Stop()
	input := bufio.NewReader(client)
	var request Request
	line, err := input.ReadBytes('\n')
	if err = errors.Join(err, json.Unmarshal(line, &request)); err != nil {
		return fmt.Errorf("cannot read the script from the client: %w", err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for {
			silence.Reset(clientPatience)
			if signal, err := input.ReadByte(); err != nil {
				abandon()
				return
			} else if signal == stopRequest {
				stop()
			}
		}
	}()
	return trace(ctx, request)
}
