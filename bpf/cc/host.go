package cc

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/utypes"
)

// Types returns every type that source defines, used or not. It may include
// this machine's headers, and is laid out as this machine lays it out.
func Types(ctx context.Context, source string, includeDirs []string) (*btf.Spec, error) {
	// The BPF back end leaves unused types out of BTF, so they come by way of DWARF.
	// The variable makes clang write DWARF even where source declares nothing.
	object, err := compileDefinitions(ctx, source+"\nchar kt_keep_dwarf;\n", includeDirs, "-c", "-gdwarf-4", "-fno-eliminate-unused-debug-types")
	if err != nil {
		return nil, err
	}
	spec, err := readTypes(object)
	if err != nil {
		return nil, fmt.Errorf("reading the C definitions: %w", err)
	}
	return spec, nil
}

func readTypes(object []byte) (*btf.Spec, error) {
	file, err := elf.NewFile(bytes.NewReader(object))
	if err != nil {
		return nil, err
	}
	data, err := file.DWARF()
	if err != nil {
		return nil, err
	}
	types, err := utypes.All(data)
	if err != nil {
		return nil, err
	}
	builder, err := btf.NewBuilder(types, nil)
	if err != nil {
		return nil, err
	}
	return builder.Spec()
}

// Macros returns a #define line for each macro that is defined at the end of
// source, which may include this machine's headers.
func Macros(ctx context.Context, source string, includeDirs []string) (string, error) {
	text, err := compileDefinitions(ctx, source, includeDirs, "-E", "-dM")
	return string(text), err
}

func compileDefinitions(ctx context.Context, source string, includeDirs []string, flags ...string) ([]byte, error) {
	compiler, err := findClang(ctx, clangsOnPath)
	if err != nil {
		return nil, err
	}
	flags = append(flags, "-std=gnu11")
	for _, dir := range includeDirs {
		absolute, err := filepath.Abs(dir)
		if err != nil {
			return nil, err
		}
		flags = append(flags, "-I"+absolute)
	}
	compile := func() ([]byte, error) { return compiler.compileHost(ctx, source, flags) }
	if strings.Contains(source, "include") {
		return compile() // the result depends on files that a key does not cover
	}
	return compileCache.Get(slices.Concat([]string{"host", compiler.build, source}, flags), compile)
}
