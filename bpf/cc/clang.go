package cc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/internal/lazy"
)

const (
	clangVariable = "KTRACE_CLANG"
	oldestClang   = 14
)

// ErrNoClang is wrapped by the errors that say that there is no usable compiler.
var ErrNoClang = errors.New("no usable clang")

const clangRemedy = "install clang 14 or later (apt install clang), or name one in " + clangVariable +
	`; "ktrace tool" and the executables of "ktrace build" need none`

// clang is one installed compiler.
type clang struct {
	path string
	// version is the major version, or 0 while it is not known.
	version int
	// build changes whenever the compiler is replaced.
	build string
}

// findClang returns the compiler that KTRACE_CLANG names, else the newest of the candidates.
func findClang(ctx context.Context, candidates func() []string) (*clang, error) {
	if name := os.Getenv(clangVariable); name != "" {
		named, err := inspectClang(name)
		if err != nil {
			return nil, fmt.Errorf("%w: %s is %q, which is not a program that can be run; correct it, or unset it to search PATH", ErrNoClang, clangVariable, name)
		}
		if named.version != 0 && named.version < oldestClang {
			return nil, named.tooOld()
		}
		return named, nil
	}
	var newest *clang
	for _, path := range candidates() {
		candidate, err := inspectClang(path)
		if err != nil {
			continue
		}
		if candidate.version == 0 {
			candidate.version = candidate.askVersion(ctx)
		}
		if newest == nil || candidate.version > newest.version {
			newest = candidate
		}
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case newest == nil:
		return nil, fmt.Errorf("%w: scripts are compiled with clang, and there is none on PATH; %s", ErrNoClang, clangRemedy)
	case newest.version < oldestClang:
		return nil, newest.tooOld()
	}
	return newest, nil
}

func (c *clang) tooOld() error {
	if c.version == 0 {
		return fmt.Errorf("%w: %s does not tell its version; %s", ErrNoClang, c.path, clangRemedy)
	}
	return fmt.Errorf("%w: %s is version %d; %s", ErrNoClang, c.path, c.version, clangRemedy)
}

// clangsOnPath lists the files named clang or clang-NUMBER, in the order of PATH.
func clangsOnPath() []string {
	var paths []string
	seen := map[string]bool{}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		// A relative entry would let the current folder supply the compiler.
		resolved, err := filepath.EvalSymlinks(dir)
		if err != nil || !filepath.IsAbs(dir) || seen[resolved] {
			continue
		}
		seen[resolved] = true
		folder, err := os.Open(dir)
		if err != nil {
			continue
		}
		names, _ := folder.Readdirnames(0) // what could be read is still worth a look
		folder.Close()
		for _, name := range names {
			number, numbered := strings.CutPrefix(name, "clang-")
			if name == "clang" || numbered && strings.Trim(number, "0123456789") == "" {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	return paths
}

var versionInPath = lazy.Regexp(`/(?:clang-(\d+)|llvm-(\d+)/bin/clang)$`)

// inspectClang learns what it can without starting the compiler, which takes tens of milliseconds.
func inspectClang(name string) (*clang, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return nil, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(resolved)
	if err != nil {
		return nil, err
	}
	found := &clang{path: path, build: fmt.Sprintln(path, resolved, info.Size(), info.ModTime().UnixNano())}
	for _, spelling := range []string{path, resolved} {
		if match := versionInPath().FindStringSubmatch(spelling); match != nil {
			found.version, _ = strconv.Atoi(match[1] + match[2]) // an absurd number is no version
		}
	}
	return found, nil
}

// askVersion runs the compiler, once for each build, and returns 0 if it does not answer.
func (c *clang) askVersion(ctx context.Context) int {
	answer, err := compileCache.Get([]string{"version", c.build}, exec.CommandContext(ctx, c.path, "-dumpversion").Output)
	major, _, _ := strings.Cut(strings.TrimSpace(string(answer)), ".")
	version, badNumber := strconv.Atoi(major)
	if err != nil || badNumber != nil {
		return 0
	}
	return version
}
