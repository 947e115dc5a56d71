package test

import (
	"fmt"
	"strings"
)

// A language is the formats from which a program of random functions is put together.
type language struct {
	file, start string
	types       map[string]string
	// Each of these takes a name and then a type or a list.
	declaration, structure, literal string
	separator                       string
	// opaque hides a number from the optimiser, and cast and pointer make an argument of it.
	opaque, cast, pointer string
	print                 string
	// function returns the definition, and what a call of it starts with.
	function func(name string, f function, parameters, types []string, body string) (definition, callee string)
	main     string
}

var languageC = language{
	file: "app.c",
	start: `#include <stdio.h>
static volatile long zero;
static const char *volatile last; // which keeps functions with the same code apart
static int cells[1 << 16];
__attribute__((noinline)) int *cell(long n) { cells[n] = n; return &cells[n]; }
`,
	types: map[string]string{
		"i8": "signed char", "u8": "unsigned char", "i16": "short", "u16": "unsigned short", "i32": "int", "u32": "unsigned", "i64": "long", "ptr": "int *", "f64": "double",
	},
	declaration: "%[2]s %[1]s", structure: "typedef struct { %[2]s; } %[1]s;\n", literal: "(%s){%s}", separator: "; ",
	opaque: "(zero + %d)", cast: "(%s)%s", pointer: "cell(%s)", print: `printf("%%ld\n", (long)%s);`,
	function: func(name string, f function, parameters, _ []string, body string) (string, string) {
		linkage := map[bool]string{true: "static"}[f.local]
		return fmt.Sprintf("%s __attribute__((noinline)) void %s(%s) { last = __func__; %s }\n", linkage, name, strings.Join(parameters, ", "), body), name + "("
	},
	main: "int main(void) { %s }\n",
}

var languageGo = language{
	file: "app.go",
	start: `package main
import "fmt"
var zero int64
var kept *int32
func cell(n int64) *int32 { kept = new(int32); *kept = int32(n); return kept }
type box[T any] struct{ held T }
`,
	types: map[string]string{
		"i8": "int8", "u8": "uint8", "i16": "int16", "u16": "uint16", "i32": "int32", "u32": "uint32", "i64": "int64", "ptr": "*int32", "f64": "float64",
	},
	declaration: "%s %s", structure: "type %s struct { %s }\n", literal: "%s{%s}", separator: "; ",
	opaque: "(zero + %d)", cast: "%s(%s)", pointer: "cell(%s)", print: "fmt.Println(int64(%s));",
	function: func(name string, f function, parameters, types []string, body string) (string, string) {
		// It returns its arguments too. A few are blank.
		results, values := []string{"bool"}, []string{"true"}
		for i, p := range f.parameters {
			if p.unused {
				results, values = append(results, "[0]int"), append(values, "[0]int{}")
				if p.constant {
					parameters[i] = "_ " + types[i]
				}
			} else {
				results, values = append(results, types[i]), append(values, fmt.Sprint("p", i))
			}
		}
		head, callee := name, name+"("
		switch {
		case f.method && f.local:
			head, callee = "(b *box[T]) "+name, "new(box[int16])."+callee
		case f.local:
			head, callee = name+"[T any]", name+"[string]("
		}
		return fmt.Sprintf("//go:noinline\nfunc %s(%s) (%s) { %s return %s }\n",
			head, strings.Join(parameters, ", "), strings.Join(results, ", "), body, strings.Join(values, ", ")), callee
	},
	main: "func main() { %s }\n",
}

var languageRust = language{
	file: "app.rs",
	start: `#![allow(warnings)]
use std::hint::black_box;
#[inline(never)] fn cell(n: i64) -> &'static i32 { Box::leak(Box::new(n as i32)) }
#[inline(never)] fn show(n: i64) { println!("{n}") }
`,
	types: map[string]string{
		"i8": "i8", "u8": "u8", "i16": "i16", "u16": "u16", "i32": "i32", "u32": "u32", "i64": "i64", "ptr": "&'static i32", "f64": "f64",
	},
	declaration: "%s: %s", structure: "struct %s { %s }\n", literal: "%s{%s}", separator: ", ",
	opaque: "black_box(%di64)", cast: "(%[2]s as %[1]s)", pointer: "cell(%s)", print: "show(%s as i64);",
	function: func(name string, _ function, parameters, _ []string, body string) (string, string) {
		// The number keeps functions with the same code apart.
		return fmt.Sprintf("#[inline(never)] fn %s(%s) { black_box(%s); %s }\n", name, strings.Join(parameters, ", "), strings.Trim(name, "probed_"), body), name + "("
	},
	main: "fn main() { %s }\n",
}

func (l *language) program(functions []function) string {
	var source, calls strings.Builder
	source.WriteString(l.start)
	for number, f := range functions {
		var parameters, types []string
		var arguments [2][]string
		var body strings.Builder
		for i, p := range f.parameters {
			name, t := fmt.Sprint("p", i), l.types[p.scalars[0]]
			if p.isStruct {
				t = fmt.Sprintf("S%d_%d", number, i)
				var members []string
				for k, scalar := range p.scalars {
					members = append(members, fmt.Sprintf(l.declaration, fmt.Sprint("m", k), l.types[scalar]))
				}
				fmt.Fprintf(&source, l.structure, t, strings.Join(members, l.separator))
			}
			parameters, types = append(parameters, fmt.Sprintf(l.declaration, name, t)), append(types, t)
			for k, scalar := range p.scalars {
				value := map[bool]string{true: "*"}[scalar == "ptr"] + name + map[bool]string{true: fmt.Sprint(".m", k)}[p.isStruct]
				if !p.unused {
					fmt.Fprintf(&body, l.print, value)
				}
			}
			for call := range arguments {
				arguments[call] = append(arguments[call], l.argument(p, t, call))
			}
		}
		definition, callee := l.function(fmt.Sprintf("probed%d_", number), f, parameters, types, body.String())
		source.WriteString(definition)
		for _, list := range arguments {
			fmt.Fprintf(&calls, "%s%s);\n", callee, strings.Join(list, ", "))
		}
	}
	fmt.Fprintf(&source, l.main, calls.String())
	return source.String()
}

func (l *language) argument(p parameter, t string, call int) string {
	var values []string
	for k, scalar := range p.scalars {
		value := fmt.Sprintf(l.opaque, p.values[call][k])
		if p.constant {
			value = fmt.Sprint(p.values[call][k])
		}
		if scalar == "ptr" {
			value = fmt.Sprintf(l.pointer, value)
		} else {
			value = fmt.Sprintf(l.cast, l.types[scalar], value)
		}
		if p.isStruct && l.file != "app.c" {
			value = fmt.Sprintf("m%d: %s", k, value)
		}
		values = append(values, value)
	}
	if p.isStruct {
		return fmt.Sprintf(l.literal, t, strings.Join(values, ", "))
	}
	return values[0]
}
