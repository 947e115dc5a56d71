package python

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// asyncioOffsets is the section .AsyncioDebug, in which _asyncio describes itself from 3.14 on.
type asyncioOffsets struct {
	Task        struct{ Size, Name, AwaitedBy, IsTask, AwaitedByIsSet, Coroutine, Node uint64 }
	Interpreter struct{ Size, Tasks uint64 }
	Thread      struct{ Size, Loop, RunningTask, Tasks uint64 }
}

// coroutineFacts are what no table tells of a version's coroutines and generators.
type coroutineFacts struct {
	// The states from awaiting on are those of one that awaits, and from running on those of one that is not suspended.
	awaiting, running int8
	// awaitedSlot counts down from the top of its frame's stack.
	awaitedSlot uint64
}

var coroutines = map[int]coroutineFacts{
	14: {awaiting: -1, running: 0, awaitedSlot: 1},
	15: {awaiting: 2, running: 4, awaitedSlot: 2},
}

func (p *instance) asyncioOffsets(files iter.Seq[interp.File]) (offsets asyncioOffsets, found bool) {
	for mapped := range files {
		if !strings.HasPrefix(path.Base(mapped.Path), "_asyncio") && !(runtime{}).Suspects(mapped.Path) {
			continue
		}
		file, bias := mapped.Open()
		if file == nil {
			continue
		}
		address, size := file.Section(".AsyncioDebug")
		if file.Close(); size < uint64(binary.Size(offsets)) {
			continue
		}
		_, err := binary.Decode(p.memory.Bytes(bias+address, binary.Size(offsets)), binary.LittleEndian, &offsets)
		return offsets, err == nil
	}
	return offsets, false
}

var errTasksChanged = errors.New("their list keeps changing, or is damaged")

// Tasks yields asyncio's. Each thread has a ring of its own, and an interpreter has that of the threads that have ended.
func (p *instance) Tasks(files iter.Seq[interp.File], limit int) iter.Seq2[interp.Task, error] {
	return func(yield func(interp.Task, error) bool) {
		if _, known := coroutines[p.minor]; !known {
			return
		}
		offsets, found := p.asyncioOffsets(files)
		if !found {
			return
		}
		var heads []uint64
		for _, thread := range p.threadStates() {
			heads = append(heads, thread.address+offsets.Thread.Tasks)
		}
		for interpreter := range p.interpreters {
			heads = append(heads, interpreter+offsets.Interpreter.Tasks)
		}
		var problem error
		for _, head := range heads {
			nodes, whole := p.ring(head)
			if !whole {
				problem = errTasksChanged
			}
			for _, node := range nodes {
				if !yield(p.steadyTask(node-offsets.Task.Node, &offsets, limit), nil) {
					return
				}
			}
		}
		if problem != nil {
			yield(interp.Task{}, problem)
		}
	}
}

const maxTries = 4

// ring returns the nodes of a doubly linked list, as far as each leads back to the one before.
func (p *instance) ring(head uint64) (nodes []uint64, whole bool) {
	const next, previous, maxTasks = 0, 8, 1 << 22
	for range maxTries {
		nodes = nil
		before := head
		for node := p.memory.Pointer(head + next); p.memory.Pointer(node+previous) == before && len(nodes) < maxTasks; node = p.memory.Pointer(node + next) {
			if node == head {
				return nodes, true
			}
			nodes, before = append(nodes, node), node
		}
		p.memory.Forget()
	}
	return nodes, false
}

// steadyTask reads a task until two readings agree, since the process goes on. One that will not hold still is running.
func (p *instance) steadyTask(address uint64, offsets *asyncioOffsets, limit int) interp.Task {
	task := p.task(address, offsets, limit)
	for range maxTries {
		p.memory.Forget()
		again := p.task(address, offsets, limit)
		if again.Awaits == task.Awaits && again.Running == task.Running && slices.Equal(again.Words, task.Words) {
			return again
		}
		task = again
	}
	return interp.Task{Address: address, Name: task.Name, Running: true}
}

func (p *instance) task(address uint64, offsets *asyncioOffsets, limit int) interp.Task {
	const tagBits = 3
	facts := coroutines[p.minor]
	// What it awaits comes just before its coroutine.
	task := interp.Task{Address: address, Awaits: p.memory.Pointer(address + offsets.Task.Coroutine - 8), End: object.EndOutermost}
	if name := p.memory.Pointer(address + offsets.Task.Name); p.typeOf(name) == "int" {
		task.Name = fmt.Sprint("Task-", p.memory.Number(name+uint64(p.objects.firstDigit), 4))
	} else {
		task.Name = text(p.text(name))
	}
	for at, depth := p.memory.Pointer(address+offsets.Task.Coroutine), 0; at != 0; depth++ {
		if depth == limit {
			task.End = object.EndLimit
			break
		}
		switch p.typeOf(at) {
		case "coroutine_wrapper", "async_generator_asend", "async_generator_athrow":
			at = p.member(at, p.objects.header)
		case "coroutine", "generator", "async_generator":
			frame, state := at+uint64(p.objects.coroutineFrame), int8(p.memory.Number(at+uint64(p.objects.coroutineState), 1))
			if state >= facts.running {
				return interp.Task{Address: address, Name: task.Name, Running: true}
			}
			if task.Words, at = append(task.Words, p.wordOf(frame)), 0; state >= facts.awaiting {
				at = p.memory.Pointer(p.member(frame, p.objects.stackPointer)-8*facts.awaitedSlot) &^ tagBits
			}
		default:
			at = 0
		}
	}
	slices.Reverse(task.Words)
	return task
}

func (p *instance) typeOf(object uint64) string {
	const longest = 32
	name, _, _ := bytes.Cut(p.memory.Bytes(p.member(p.member(object, p.objects.typeOf), p.objects.typeName), longest), []byte{0})
	return string(name)
}
