package cc

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
)

// Macros returns a #define line for each macro that is defined at the end of
// source, which may include this machine's headers.
func Macros(ctx context.Context, source string, includeDirs []string) (string, error) {
	text, err := compileDefinitions(ctx, source, includeDirs, "-E", "-dM")
	return string(text), err
}

func compileDefinitions(ctx context.Context, source string, includeDirs []string, flags ...string) ([]byte, error) {
	compiler, err := findClang(ctx)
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
	return cached(slices.Concat([]string{"host", compiler.build, source}, flags), compile)
}
