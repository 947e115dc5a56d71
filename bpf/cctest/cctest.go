// Package cctest lets a test hold the constants and layouts of Go code to those of the support C.
package cctest

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/bpf/cc"
)

// Values gives what each of some constant expressions of C is in Go.
type Values map[string]uint64

// Struct adds the size of a C struct and the offsets of its members, which T has in the same order.
func Struct[T any](values Values, name string, members ...string) {
	t := reflect.TypeFor[T]()
	values["sizeof(struct "+name+")"] = uint64(t.Size())
	for i, member := range members {
		values[Offset(name, member)] = uint64(t.Field(i).Offset)
	}
}

// Offset is the expression for the offset of a struct's member.
func Offset(name, member string) string {
	return "__builtin_offsetof(struct " + name + ", " + member + ")"
}

// Agree has clang check each value, after the support headers given.
func Agree(t *testing.T, values Values, headers ...string) {
	t.Helper()
	var source strings.Builder
	source.WriteString("#define KT_COUNTERS 1\n" + cc.Support(headers...))
	for expression, value := range values {
		fmt.Fprintf(&source, "_Static_assert((%s) == %dULL, \"%[1]s is %[2]d in Go\");\n", expression, value)
	}
	_, err := cc.Compile(t.Context(), source.String())
	if refusal, ok := errors.AsType[*cc.Error](err); ok {
		for _, message := range refusal.Messages {
			t.Error(message.Text)
		}
	} else if err != nil {
		t.Fatal(err)
	}
}
