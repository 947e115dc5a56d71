// Package profile adds up weighted call stacks, and writes them as folded
// stacks, as a page with a flame graph, as a table or for pprof. Its memory grows with the number of
// distinct stacks and, for the page, of their threads, not with the number of samples.
package profile

import (
	"encoding/binary"
	"fmt"
	"time"
)

// Origin says what a frame stands for.
type Origin uint8

// The origins. The flame page knows them by these numbers.
const (
	// Label is no code, but a value that groups stacks, such as a process name.
	Label Origin = iota
	User
	Kernel
)

// Frame is one level of a stack. Its texts are printable: they hold no control
// characters, and are valid UTF-8.
type Frame struct {
	Origin Origin
	Name   string
	// Address is the code's place in Object, or in memory if that is not known.
	Address uint64
	Object  string
	BuildID string
	File    string
	Line    int
	// Inlined is set when the function's code lies inside the frame before it.
	Inlined bool
	// Language is set on an interpreter's frames, which have no Object, and on a JIT's.
	Language string
}

// Measure is something that stacks are weighed by, such as one map's values.
type Measure struct {
	Name string
	// Unit is a plural, such as "samples" or "microseconds".
	Unit string
}

// Profile holds the total weight of each stack under each measure. The zero value is empty.
type Profile struct {
	// Title says what was traced, and Host where. The host may be empty.
	Title, Host string
	// Notes are what a reader must know, such as losses.
	Notes    []string
	Start    time.Time
	Duration time.Duration

	base     *Profile   // or nil
	parts    *breakdown // or nil
	measures numbering[Measure]
	frames   numbering[Frame]
	samples  []sample
	sampleAt map[string]int
	key      []byte
}

type sample struct {
	measure int
	frames  []int // outermost first
	weight  int64
}

// Add adds weight to a stack, whose outermost frame comes first.
func (p *Profile) Add(measure Measure, stack []Frame, weight int64) {
	p.AddFrom(Thread{}, time.Time{}, measure, stack, weight)
}

// AddFrom is Add for a stack of a known thread. The time may be zero.
func (p *Profile) AddFrom(thread Thread, at time.Time, measure Measure, stack []Frame, weight int64) {
	sample := p.add(measure, stack, weight)
	if b := p.parts; b != nil {
		c := cell{sample, b.threads.number(thread), b.moment(at)} // which may replace the map
		b.weights[c] += weight
	}
}

// add returns the number of the sample.
func (p *Profile) add(measure Measure, stack []Frame, weight int64) int {
	m := p.measures.number(measure)
	p.key = binary.AppendUvarint(p.key[:0], uint64(m))
	for _, frame := range stack {
		p.key = binary.AppendUvarint(p.key, uint64(p.frames.number(frame)))
	}
	if i, seen := p.sampleAt[string(p.key)]; seen {
		p.samples[i].weight += weight
		return i
	}
	if p.sampleAt == nil {
		p.sampleAt = map[string]int{}
	}
	frames := make([]int, len(stack))
	for i, frame := range stack {
		frames[i] = p.frames.number(frame)
	}
	p.sampleAt[string(p.key)] = len(p.samples)
	p.samples = append(p.samples, sample{m, frames, weight})
	return len(p.samples) - 1
}

// NewWindow returns an empty profile to give to MergeWindow.
func (p *Profile) NewWindow() *Profile {
	window := new(Profile)
	if p.parts != nil {
		window.BreakDown(p.parts.zero)
	}
	return window
}

// MergeWindow adds the stacks of other, which came between two times. The first is zero if it is not known.
func (p *Profile) MergeWindow(other *Profile, from, to time.Time) {
	var stack []Frame
	numbers := make([]int, len(other.samples))
	for i, s := range other.samples {
		stack = stack[:0]
		for _, frame := range s.frames {
			stack = append(stack, other.frames.values[frame])
		}
		numbers[i] = p.add(other.measures.values[s.measure], stack, s.weight)
	}
	if p.parts == nil {
		return
	}
	threads := make([]int, len(other.parts.threads.values))
	for i, thread := range other.parts.threads.values {
		threads[i] = p.parts.threads.number(thread)
	}
	window := p.parts.window(from, to)
	for c, weight := range other.parts.weights {
		p.parts.weights[cell{numbers[c.sample], threads[c.thread], window}] += weight
	}
	if p.parts.windows++; p.parts.windows%maxSteps == 0 {
		p.parts.joinWindows(p.samples)
	}
}

// circumstances says where, when and for how long.
func (p *Profile) circumstances() string {
	text := fmt.Sprintf("for %v from %s", p.Duration.Round(time.Millisecond), p.Start.UTC().Format(time.DateTime+" MST"))
	if p.Host != "" {
		return "on " + p.Host + ", " + text
	}
	return text
}

func (p *Profile) describe() string { return p.Title + ", " + p.circumstances() }

// Empty reports whether no stack was added.
func (p *Profile) Empty() bool { return len(p.samples) == 0 }

// numbering numbers distinct values from 0, in the order in which they first come.
type numbering[T comparable] struct {
	values  []T
	numbers map[T]int
}

func (n *numbering[T]) number(value T) int {
	number, seen := n.numbers[value]
	if !seen {
		if n.numbers == nil {
			n.numbers = map[T]int{}
		}
		number = len(n.values)
		n.numbers[value] = number
		n.values = append(n.values, value)
	}
	return number
}
