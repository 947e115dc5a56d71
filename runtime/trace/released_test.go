package trace_test

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/output"
	"github.com/ktrace/ktrace/runtime/trace"
)

// testdata has an object of each version, from its script beside it. They are never made again.
func TestKernelObjectsOfEveryVersion(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("loading programs needs root; make test also runs this in the guests")
	}
	want := regexp.MustCompile(`^default 3 1\n\S+ env/\d+ tracepoint:syscalls:sys_enter_chdir filename="/proc"\n1\n+` +
		`@lengths:\n\[4, 8\) +1 \|@+\|\n+@paths\[/proc\]: 1\n+$`)
	for version := 1; version <= object.Version; version++ {
		file, err := os.ReadFile(fmt.Sprintf("testdata/v%d.o", version))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := traceChdir(t, file); err != nil || !want.Match(got) {
			t.Errorf("version %d: %v\n%s", version, err, got)
		}
	}
}

func traceChdir(t *testing.T, file []byte) ([]byte, error) {
	loaded, err := object.Load(file)
	if err != nil {
		return nil, err
	}
	tracer, err := trace.Load(t.Context(), loaded, trace.Options{Command: []string{"env", "-C", "/proc", "true"}, Follow: true})
	if err != nil {
		return nil, err
	}
	defer tracer.Close()
	var printed bytes.Buffer
	sink, err := output.New("text", &printed, output.Options{Names: tracer.Names(), Quiet: true})
	if err != nil {
		return nil, err
	}
	if err := tracer.Run(t.Context(), sink); err != nil {
		return nil, err
	}
	err = sink.Close()
	return printed.Bytes(), err
}
