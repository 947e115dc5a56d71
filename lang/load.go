package lang

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/internal/trust"
	"github.com/ktrace/ktrace/lang/internal/builtin"
	"github.com/ktrace/ktrace/lang/internal/cdefs"
	"github.com/ktrace/ktrace/lang/internal/check"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// loader parses a script and the files that it imports.
type loader struct {
	*cdefs.Set
	sources  diag.Sources
	files    []*syntax.File
	defines  syntax.Defines
	imported map[string]bool
}

// IsBuiltin completes syntax.Host.
func (l *loader) IsBuiltin(name string) bool { return builtin.Exists(name) && !l.Declares(name) }

var prelude, walks = library(builtin.Prelude), library(builtin.Walks)

// library parses macros of the library when they are first needed.
func library(text string) func() *syntax.File {
	return sync.OnceValue(func() *syntax.File {
		file, err := syntax.Parse(text, check.PreludeSource, syntax.Defines{}, &loader{Set: &cdefs.Set{}})
		if err != nil {
			panic("lang: the library does not parse: " + err.Error())
		}
		return file
	})
}

func predefined() syntax.Defines { return syntax.Defines{"BPFTRACE_HAVE_BTF": " 1", "KTRACE": " 1"} }

func load(ctx context.Context, script Script, options Options) (*loader, error) {
	l := &loader{
		sources: diag.Sources{{Name: script.Name, Text: plainText(script.Text)}},
		defines: predefined(), imported: map[string]bool{},
	}
	var includeDirs []string
	for _, dir := range options.IncludeDirs {
		path, err := trust.Source(dir)
		if err != nil {
			return nil, fmt.Errorf("-I %s: %w", dir, err)
		}
		includeDirs = append(includeDirs, path)
	}
	l.Set = cdefs.New(ctx, &l.sources, options.Finder.Kernel(), includeDirs)
	l.Foreign = options.Foreign
	if path, err := trust.Source(script.Name); err == nil {
		l.imported[path] = true
	}
	for _, header := range options.Includes {
		if err := l.include(header, diag.Span{}); err != nil {
			return nil, fmt.Errorf("--include %s: %w", header, err)
		}
	}
	return l, l.parse(0)
}

func (l *loader) include(path string, from diag.Span) error {
	macros, err := l.OwnHeader(path, from)
	l.defines.Read(macros, l.IsBuiltin)
	return err
}

// parse adds a source's imports to files, and then the source itself.
func (l *loader) parse(source int) error {
	file, err := syntax.Parse(l.sources[source].Text, source, l.defines, l)
	if mistake, ok := errors.AsType[*syntax.Error](err); ok {
		return diag.List{l.sources.Errorf(mistake.Span, "%s", mistake.Text).WithHint(mistake.Hint)}
	}
	for _, d := range file.Declarations {
		if d.Import == nil {
			continue
		}
		span := d.Import.Path.Span()
		name, isString := d.Import.Path.(*syntax.String)
		if !isString {
			return diag.List{l.sources.Errorf(span, "import takes a path in quotes")}
		}
		path := name.Value
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(l.sources[source].Name), path)
		}
		err := l.importPath(path, span, true)
		if _, located := errors.AsType[diag.List](err); located {
			return err
		}
		if err != nil {
			return diag.List{l.sources.Errorf(span, "cannot import %s: %v", path, err)}
		}
	}
	l.files = append(l.files, file)
	return nil
}

// importPath imports a file, or a folder's files. Those that the script did not name are passed over if they are of no known kind.
func (l *loader) importPath(name string, from diag.Span, named bool) error {
	if strings.HasSuffix(name, ".bpf.c") {
		return errors.New("importing BPF C is not supported: write it as macros")
	}
	extension := filepath.Ext(name)
	known := extension == ".bt" || extension == ".kt" || extension == ".h"
	if !known && !named {
		return nil
	}
	path, err := trust.Source(name)
	if err != nil || l.imported[path] {
		return err
	}
	l.imported[path] = true
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case info.IsDir() && named:
		return l.importFolder(name, from)
	case !known || !info.Mode().IsRegular():
		return errors.New("only .kt, .bt and .h files, and folders of them, can be imported")
	case extension == ".h":
		return l.include(path, from)
	}
	text, err := readScript(path)
	if err != nil {
		return err
	}
	l.sources = append(l.sources, diag.Source{Name: name, Text: plainText(text)})
	return l.parse(len(l.sources) - 1)
}

func (l *loader) importFolder(folder string, from diag.Span) error {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if err == nil && !entry.IsDir() {
			err = l.importPath(filepath.Join(folder, entry.Name()), from, false)
		}
	}
	return err
}

// readScript reads one byte past the limit, which the parser then reports.
func readScript(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	return string(text), err
}
