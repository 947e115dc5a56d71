package find

import (
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/kernelfile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// sourceText returns the line of source that a site is on, or "" if the file is not there.
func (l lister) sourceText(site *probe.Site) string {
	if site.Source.File == "" {
		return ""
	}
	lines, _ := l.sources.get(site.SourcePath, func(string) ([]string, error) { return readSource(l.sourcePaths(site)), nil })
	if site.Source.Line < 1 || site.Source.Line > len(lines) {
		return ""
	}
	return strings.TrimSpace(lines[site.Source.Line-1])
}

// sourcePaths lists where a site's file may be: where it was compiled, or in a copy of that tree.
func (l lister) sourcePaths(site *probe.Site) (paths []string) {
	if filepath.IsAbs(site.SourcePath) {
		paths = []string{site.SourcePath}
	}
	trees := l.programs.options.DebugDirs
	if site.Kind == probe.Kprobe {
		modules := filepath.Join("/lib/modules", kernelfile.Release())
		trees = append(slices.Clip(trees), filepath.Join(modules, "source"), filepath.Join(modules, "build"))
	}
	for _, tree := range trees {
		paths = append(paths, filepath.Join(tree, site.Source.File))
	}
	return paths
}

func readSource(paths []string) []string {
	const longest = 16 << 20
	for _, path := range paths {
		if file, err := proc.Open(path); err == nil {
			text, _ := io.ReadAll(io.NewSectionReader(file.Reader(), 0, min(file.Size, longest))) // a part is of use too
			file.Close()
			return strings.Split(string(text), "\n")
		}
	}
	return nil
}
