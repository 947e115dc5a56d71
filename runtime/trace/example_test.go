package trace_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ktrace/ktrace/lang"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/trace"
)

// This lists the files that a command opens. It needs root.
func Example() {
	ctx := context.Background()
	script := lang.Script{Name: "opens.kt", Text: `tracepoint:syscalls:sys_enter_openat { out(str(args.filename)) }`}
	compiled, err := lang.Compile(ctx, script, lang.Options{})
	if err != nil {
		log.Fatal(err)
	}
	tracer, err := trace.Load(ctx, compiled.Object, trace.Options{Command: []string{"ls"}, Follow: true})
	if err != nil {
		log.Fatal(err)
	}
	defer tracer.Close()
	for e, err := range tracer.Events(ctx) {
		switch e := e.(type) {
		case *event.Record:
			fmt.Printf("%d opens %q\n", e.PID(), e.Fields().Member(0).Bytes().Data)
		case *event.Loss:
			fmt.Println(e.Text)
		case nil:
			fmt.Println(err)
		}
	}
}
