package php

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// The parts of a frame's word; see stack_php.h.
const (
	entryFlag, delegatorFlag, lastDelegatorFlag = 1, 2, 4
	lineBit, functionBit                        = 3, 24
)

// The parts of a function. Its number has a bit for each that it should have, then its type, and then its first line.
const (
	partName = iota
	partClass
	partFile

	typeBit, firstLineBit            = 8, 16
	typeInternal, typeUser, typeEval = 1, 2, 4
)

// Activations ends one at each frame of PHP code that C has called, with the generators that have delegated to that.
func (b build) Activations(words []uint64, lookup interp.Lookup) (activations [][]event.Frame) {
	var frames, delegators []event.Frame
	var isEntered bool
	for _, word := range words {
		f := lookup(word >> functionBit)
		if word&delegatorFlag != 0 {
			// A walk that is cut among them lacks the inner ones, and so has none.
			if delegators = appendFrame(delegators, f, word); word&lastDelegatorFlag != 0 {
				slices.Reverse(delegators)
				frames, delegators = append(frames, delegators...), nil
			}
			continue
		}
		if isEntered {
			activations, frames = append(activations, frames), nil
		}
		frames = appendFrame(frames, f, word)
		isEntered = word&entryFlag != 0 && typeOf(f) != typeInternal
	}
	if len(frames) > 0 {
		activations = append(activations, frames)
	}
	return activations
}

func typeOf(f interp.Function) uint8 { return uint8(f.Number >> typeBit) }

func has(f interp.Function, part int) bool { return f.Number>>part&1 != 0 }

func appendFrame(frames []event.Frame, f interp.Function, word uint64) []event.Frame {
	frame := event.Frame{Language: language, Symbol: interp.Unknown}
	switch typeOf(f) {
	case typeUser, typeEval:
		frame.Symbol, frame.File, frame.Line = nameOf(f), f.Parts[partFile].Text(), int(word%(1<<functionBit)>>lineBit)
	case typeInternal:
		if !has(f, partName) { // the bottom of a fiber
			return frames
		}
		frame.Symbol = nameOf(f)
	}
	return append(frames, frame)
}

func nameOf(f interp.Function) string {
	// The name of an anonymous class goes on after a NUL, with its place.
	class, _, _ := strings.Cut(f.Parts[partClass].Text(), "\x00")
	name := f.Parts[partName].Text()
	switch {
	case !has(f, partName):
		return "{main}"
	case name != "" && has(f, partClass):
		return cmp.Or(class, interp.Unknown) + "::" + name
	}
	return cmp.Or(name, interp.Unknown)
}
