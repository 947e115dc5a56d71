// Package cc turns C into BPF objects. It finds clang, runs it through bpf2go's
// gen package, and keeps the results in a cache, so that a script that has run
// before starts without a compiler process. It also holds the support C that
// generated code is built on.
//
// Other programs need only Error and Clang; the rest serves package lang.
package cc

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/ktrace/ktrace/internal/cache"
)

// objectFlags come after bpf2go's own, and so override them.
var objectFlags = []string{
	"-mcpu=v3", "-std=gnu11", "-fno-strict-aliasing", "-fwrapv", "-fno-stack-protector",
	// BPF has no C library for clang to turn loops into calls of.
	"-fno-builtin",
	// Generated expressions nest as deeply as the script's.
	"-fbracket-depth=4096",
	// A call to an undeclared function would otherwise fail only at load.
	"-Werror=implicit-function-declaration",
	// The rest only saves time: BPF has no system headers and no vectors.
	"-nostdinc", "-fno-vectorize", "-fno-slp-vectorize",
}

var compileCache = cache.Folder{Limit: 64 << 20}

// CacheDir returns the folder of the compile cache, which it makes if need be,
// or the reason why compiles go uncached.
func CacheDir() (string, error) { return compileCache.Dir() }

// Compile returns the BPF ELF file for a translation unit that includes no
// header. It has BTF and no DWARF. Bad C gives an [*Error].
func Compile(ctx context.Context, source string) ([]byte, error) {
	return compileWith(ctx, source, clangsOnPath)
}

// Prepare returns a [Compile] whose search of PATH has begun, so that the caller can write the source meanwhile.
func Prepare() func(ctx context.Context, source string) ([]byte, error) {
	candidates := sync.OnceValue(clangsOnPath)
	if os.Getenv(clangVariable) == "" {
		go candidates()
	}
	return func(ctx context.Context, source string) ([]byte, error) { return compileWith(ctx, source, candidates) }
}

func compileWith(ctx context.Context, source string, candidates func() []string) ([]byte, error) {
	compiler, err := findClang(ctx, candidates)
	if err != nil {
		return nil, err
	}
	return compileCache.Get(slices.Concat([]string{"object", compiler.build, source}, objectFlags), func() ([]byte, error) {
		object, err := compiler.compileBPF(ctx, source, objectFlags)
		if err != nil {
			return nil, err
		}
		object, err = stripDWARF(object)
		if err != nil {
			return nil, fmt.Errorf("%s wrote an unusable object: %w", compiler.path, err)
		}
		return object, nil
	})
}

// Clang returns the path and the major version of the compiler that Compile uses.
func Clang(ctx context.Context) (path string, version int, err error) {
	compiler, err := findClang(ctx, clangsOnPath)
	if err != nil {
		return "", 0, err
	}
	if compiler.version == 0 {
		compiler.version = compiler.askVersion(ctx)
	}
	return compiler.path, compiler.version, nil
}
