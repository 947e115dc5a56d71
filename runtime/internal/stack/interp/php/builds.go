package php

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// Layout is struct kt_php_layout: where the probes find what they read in one build.
type Layout struct {
	// Globals and Frameless are where executor_globals and zend_flf_functions would be in the
	// file, if all of that lay as the VM's segment does. Frameless is 0 before 8.4.
	Globals, Frameless uint64
	// In executor_globals: current_execute_data and opline_before_exception.
	Frame, ThrownAt uint16
	// In zend_op_array: last, opcodes and filename, which line_start follows.
	Count, Opcodes, File uint16
}

// The offsets that all versions share; see stack_php.h.
const (
	globalsBailout = 416

	frameFunction, frameThis, frameCall, frameCaller        = 24, 32, 40, 48
	functionName, functionScope                             = 8, 16
	stringLength, stringText                                = 16, 24
	opExtended, opLine, opOpcode, opSize                    = 20, 24, 28, 32
	generatorFrame, generatorDelegate, generatorPlaceholder = 56, 152, 184

	callTopBit, firstFrameless, framelessOpcodes = 17, 204, 4
)

const oldest, newest = "8.2", "8.5"

// layouts holds the facts of each 64-bit PHP, by the id that an extension must have been built for. So they cannot change under one id.
var layouts = map[string]Layout{
	"API420220829,NTS": {Frame: 488, ThrownAt: 880, Count: 80, Opcodes: 88, File: 152},  // 8.2
	"API420230831,NTS": {Frame: 488, ThrownAt: 880, Count: 76, Opcodes: 80, File: 144},  // 8.3
	"API420240924,NTS": {Frame: 488, ThrownAt: 952, Count: 96, Opcodes: 104, File: 168}, // 8.4
	"API420250925,NTS": {Frame: 512, ThrownAt: 976, Count: 96, Opcodes: 104, File: 168}, // 8.5
}

const evalLoop = "execute_ex"

// build is one interpreter's file.
type build struct {
	Layout
	fileSize uint64
	// code is the segment of the VM's loop, and loop that function with its cold part.
	code interp.Span
	loop [2]interp.Span
	// unknown says what the build is, if its frames cannot be read. The rest is then empty.
	unknown string
}

var (
	buildID = regexp.MustCompile(`API[1-9]20[0-9]{6},[[:graph:]]+`)
	banner  = regexp.MustCompile(`X-Powered-By: PHP/([[:graph:]]{1,40})`)
)

func describe(file *elffile.File, symbols map[string]elffile.Symbol) (b build, err error) {
	constants := file.Read(file.Section(".rodata"))
	hot, globals := symbols[evalLoop], symbols["executor_globals"].Start
	code, shift := interp.CodeAround(file, hot.Start)
	id := buildID.Find(constants)
	layout, known := layouts[string(id)]
	switch {
	case bytes.Contains(id, []byte(",TS")):
		return b, errors.New("a thread-safe (ZTS) build")
	case bytes.Contains(id, []byte(",debug")):
		return b, errors.New("a debug build")
	case id == nil || globals == 0 || code.End == 0:
		return b, errors.New("an unusual build")
	case !known:
		if version := banner.FindSubmatch(constants); version != nil {
			id = version[1]
		}
		return b, fmt.Errorf("version %s", id)
	}
	b = build{Layout: layout, fileSize: file.Size(), code: code}
	b.Globals = globals - shift
	if table, has := symbols["zend_flf_functions"]; has {
		b.Frameless = table.Start - shift
	}
	for i, part := range []elffile.Symbol{hot, file.ColdPart(hot)} {
		if part.Size > 0 {
			b.loop[i] = interp.Span{Start: part.Start - shift, End: part.Start + part.Size - shift}
		}
	}
	return b, nil
}
