package stack

import (
	"path"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
)

// A jitRuntime compiles as it runs, and names its code in a perf map if it is asked to.
type jitRuntime struct {
	language string
	// files are patterns, of which a process of this runtime has one mapped.
	files []string
	// trampoline is where all interpreted functions are without the advice, if that is native code.
	trampoline string
	advice     string
}

var jitRuntimes = []jitRuntime{
	{
		language: "java", files: []string{"libjvm.so"},
		advice: "some of Java's frames are missing or have no names: start it with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions " +
			`-XX:+DumpPerfMapAtExit -XX:-MethodFlushing, and if it outlives the trace, run "jcmd PID Compiler.perfmap" before that ends`,
	},
	{
		language: "javascript", files: []string{"node", "nodejs", "libnode.so*"}, trampoline: "Builtins_InterpreterEntryTrampoline",
		advice: "some of Node's frames have no names: start it with --perf-basic-prof --interpreted-frames-native-stack",
	},
}

func (j *jitRuntime) owns(file string) bool {
	return slices.ContainsFunc(j.files, func(pattern string) bool {
		matched, _ := path.Match(pattern, path.Base(file)) // the patterns are sound
		return matched
	})
}

// adviseOnJIT gives a JIT's frames their language, and says once how to get those that are lacking.
func (r *Resolver) adviseOnJIT(frames []event.Frame, memory *symbol.Memory) {
	isJitted := func(f event.Frame) bool { return f.Marker == "" && f.FileOffset == 0 }
	if !slices.ContainsFunc(frames, func(f event.Frame) bool { return isJitted(f) || strings.HasPrefix(f.Symbol, "Builtins_") }) {
		return
	}
	index := slices.IndexFunc(jitRuntimes, func(j jitRuntime) bool { return memory.HasFile(j.owns) })
	if index < 0 {
		return
	}
	runtime := &jitRuntimes[index]
	for i, f := range frames {
		if isJitted(f) {
			frames[i].Language = runtime.language
		}
	}
	// Some stubs never have a name. Without its frame pointers, a walk ends in the JIT's code.
	var unnamed int
	for _, f := range frames {
		if isJitted(f) && f.Symbol == "" {
			unnamed++
		} else if f.Symbol != "" && f.Symbol == runtime.trampoline {
			unnamed++
		}
	}
	if unnamed > 1 || frames[len(frames)-1].Marker != "" && len(frames) < object.DefaultFrames {
		r.note(runtime.advice)
		r.advised.Store(true)
	}
}
