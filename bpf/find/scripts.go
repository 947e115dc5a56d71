package find

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/ktrace/ktrace/bpf/probe"
)

// A scriptLanguage is one whose functions are run by a virtual machine, and so have no address in a file.
type scriptLanguage struct {
	name       string
	extensions []string
	// interpreter is how its program is named after "#!".
	interpreter string
}

var scriptLanguages = []scriptLanguage{
	{"Python", []string{".py", ".pyc"}, "python"},
	{"Ruby", []string{".rb"}, "ruby"},
	{"PHP", []string{".php", ".phar"}, "php"},
	{"JavaScript", []string{".js", ".mjs", ".cjs", ".ts"}, "node"},
	{"Java", []string{".java", ".class", ".jar"}, "java"},
}

// scriptError says that a pattern names a function of a script.
type scriptError struct{ file, function, language string }

func (e *scriptError) Error() string {
	return fmt.Sprintf("cannot probe %s in %s: a function of %s has no machine code in its file, and to catch one would mean trapping every call",
		e.function, e.file, e.language)
}

// Hint names the tools that need no probe on it.
func (e *scriptError) Hint() string {
	return fmt.Sprintf(`"ktrace tool profile" shows the time in each %s function, and "ktrace tool slow" without a function explains slow requests`, e.language)
}

// inScript returns an error if a pattern is for a function of a script. path is that of a file which is not ELF, or "" if there is none.
func inScript(p probe.Pattern, path string) error {
	if p.Kind == probe.USDT || p.Name == "" {
		return nil
	}
	interpreter := interpreterOf(path)
	for _, language := range scriptLanguages {
		if slices.Contains(language.extensions, filepath.Ext(p.Target)) || interpreter == language.interpreter {
			return &scriptError{p.Target, p.Name, language.name}
		}
	}
	return nil
}

var shebang = regexp.MustCompile(`^#! *\S*/(?:env +(?:-\S+ +)*)?([a-z]+)`)

// interpreterOf returns the program that a file's first line names, without its version, or "".
func interpreterOf(path string) string {
	const longestLine = 256
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, longestLine)) // what could not be read names nothing
	if match := shebang.FindSubmatch(start); match != nil {
		return string(match[1])
	}
	return ""
}
