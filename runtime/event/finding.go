package event

import (
	"encoding/json"

	"github.com/ktrace/ktrace/btf/typetag"
)

// Finding is something that a tool's own code has worked out, such as what one thread waits for. The tool's report prints it.
type Finding struct {
	Tool string `json:"tool"`
	// Time is in nanoseconds since boot.
	Time uint64 `json:"time"`
	// These are empty in a finding about the run as a whole.
	PID  uint32 `json:"pid,omitempty"`
	TID  uint32 `json:"tid,omitempty"`
	Comm Text   `json:"comm,omitempty"`
	// These are blobs for Names.Stack, or empty.
	KernelStack []byte `json:"kernel_stack,omitempty"`
	UserStack   []byte `json:"user_stack,omitempty"`
	// Sample, if set, is what it adds to a profile.
	Sample *Sample `json:"sample,omitempty"`
	// Slices are what it adds to a timeline.
	Slices []Slice `json:"slices,omitempty"`
	// Data is the tool's own.
	Data json.RawMessage `json:"data"`
}

// Sample is the place and the weight of a Finding in a profile.
type Sample struct {
	// Labels stand above its stacks, outermost first.
	Labels  []Text `json:"labels,omitempty"`
	Measure string `json:"measure"`
	Unit    string `json:"unit"`
	Weight  int64  `json:"weight"`
}

// Slice is a stretch of time on a thread's track.
type Slice struct {
	Name Text `json:"name"`
	// Start and End are in nanoseconds since boot.
	Start uint64 `json:"start"`
	End   uint64 `json:"end"`
	On    Thread `json:"on"`
	// EndedBy, if set, is the thread whose wake-up ended it.
	EndedBy *Thread `json:"ended_by,omitempty"`
}

// Thread names one.
type Thread struct {
	PID  uint32 `json:"pid"`
	TID  uint32 `json:"tid"`
	Comm Text   `json:"comm"`
}

// Stacks resolves its stacks. One that it lacks has no frames.
func (f *Finding) Stacks(names Names) (kernel, user *Stack) {
	kernel, user = &Stack{Source: SourceKernel}, &Stack{Source: SourceCFI}
	if len(f.KernelStack) > 0 {
		kernel = names.Stack(typetag.Kstack, f.KernelStack)
	}
	if len(f.UserStack) > 0 {
		user = names.Stack(typetag.Ustack, f.UserStack)
	}
	return kernel, user
}

func (*Finding) event() {}
