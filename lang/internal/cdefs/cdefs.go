// Package cdefs gives a script its C: struct, union and enum definitions, and
// headers. clang reads them, and they come back as BTF. A kernel header is not
// read at all, since the kernel's BTF and a table of constants stand for it.
package cdefs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/internal/trust"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// Set collects a script's C as it is parsed.
type Set struct {
	// Foreign is set if the script is for another kind of CPU.
	Foreign bool

	ctx         context.Context
	sources     *diag.Sources
	kernel      object.Types
	includeDirs []string

	pieces        []piece
	declared      []string
	kernelHeaders []string
	// own is set once the script defines a type, and headers once it includes one that clang must read.
	own, headers bool

	spec     *btf.Spec
	compiled bool
	// headerMacros has the #define lines in force after the last header.
	headerMacros string
	macros       syntax.Defines
}

// piece is some C, and the place in the script that it came from.
type piece struct {
	text string
	span diag.Span
}

// New returns an empty Set. sources may still grow.
func New(ctx context.Context, sources *diag.Sources, kernel object.Types, includeDirs []string) *Set {
	return &Set{ctx: ctx, sources: sources, kernel: kernel, includeDirs: includeDirs}
}

func (s *Set) textOf(span diag.Span) string {
	return (*s.sources)[span.Source].Text[span.Start:span.End]
}

// Directive takes a preprocessor line.
func (s *Set) Directive(line diag.Span) { s.pieces = append(s.pieces, piece{s.textOf(line), line}) }

// Definition takes a type's definition, whose semicolon is optional.
func (s *Set) Definition(text diag.Span) {
	s.own = true
	s.pieces = append(s.pieces, piece{s.textOf(text) + ";", text})
	s.declared = append(s.declared, declaredIn(s.textOf(text))...)
}

// Declares reports whether the script's own C has an enumerator or a typedef of that name. That hides a
// builtin, so that a new builtin breaks no script. A header's names hide none.
func (s *Set) Declares(name string) bool { return slices.Contains(s.declared, name) }

var (
	comment     = lazy.Regexp(`(?s)/\*.*?\*/|//[^\n]*`)
	enumBody    = lazy.Regexp(`\benum\b[^{};]*(\{[^}]*)`)
	enumerator  = lazy.Regexp(`[{,]\s*([A-Za-z_]\w*)`)
	typedefName = lazy.Regexp(`(?s)^\s*typedef\b.*\b([A-Za-z_]\w*)\s*(?:\[[^\]]*\]\s*)*;?\s*$`)
)

// declaredIn goes by the text, since the parser has to know before clang has run.
func declaredIn(definition string) (names []string) {
	definition = comment().ReplaceAllString(definition, " ")
	for _, body := range enumBody().FindAllStringSubmatch(definition, -1) {
		for _, match := range enumerator().FindAllStringSubmatch(body[1], -1) {
			names = append(names, match[1])
		}
	}
	if match := typedefName().FindStringSubmatch(definition); match != nil {
		names = append(names, match[1])
	}
	return names
}

var includeLine = lazy.Regexp(`^#\s*include\s*(?:<([^>\n]+)>|"([^"\n]+)")`)

// Include takes an #include line, and returns the macros that it defines.
func (s *Set) Include(line diag.Span) (string, error) {
	match := includeLine().FindStringSubmatch(s.textOf(line))
	if match == nil {
		return "", errors.New("#include takes <header.h> or \"header.h\"")
	}
	if isKernelHeader(match[1]) {
		s.kernelHeaders = append(s.kernelHeaders, strings.TrimPrefix(match[1], "uapi/"))
		return kernelFunctionMacros(), nil
	}
	if match[2] != "" {
		return s.OwnHeader(match[2], line)
	}
	if s.Foreign {
		return "", errors.New("this machine's headers are not for the other CPU: define what the script needs of this one")
	}
	return s.header(match[0], line)
}

// OwnHeader includes a header from beside the script, the current folder or clang's
// search path, and returns the macros that are then defined.
func (s *Set) OwnHeader(name string, from diag.Span) (string, error) {
	for _, candidate := range []string{filepath.Join(filepath.Dir((*s.sources)[from.Source].Name), name), name} {
		path, err := trust.Source(candidate)
		if err == nil {
			name = path
			break
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	if strings.ContainsAny(name, "\"\n") {
		return "", errors.New("a header's name cannot hold a quote or a newline")
	}
	return s.header(`#include "`+name+`"`, from)
}

func (s *Set) header(directive string, from diag.Span) (string, error) {
	s.headers = true
	s.pieces = append(s.pieces, piece{directive, from})
	var directives []piece
	for _, p := range s.pieces {
		if strings.HasPrefix(p.text, "#") {
			directives = append(directives, p)
		}
	}
	macros, err := cc.Macros(s.ctx, s.join(directives), s.includeDirs)
	if refusal, ok := errors.AsType[*cc.Error](err); ok {
		return "", errors.New(refusal.Messages[0].Text)
	}
	s.headerMacros = macros
	return macros, err
}

// join names each piece as a file of its own, so that clang's messages lead back to it.
func (s *Set) join(pieces []piece) string {
	var c strings.Builder
	for i, p := range pieces {
		fmt.Fprintf(&c, "#line 1 \"piece%d\"\n%s\n", i, p.text)
	}
	return c.String()
}

// Compile has clang read the script's definitions. Headers alone wait until a type is looked for.
func (s *Set) Compile() error {
	if !s.own {
		return nil
	}
	return s.compile()
}

// compile tries again as long as clang's complaints name types that the kernel has.
func (s *Set) compile() error {
	s.compiled = true
	standIns := standIns{kernel: s.kernel}
	if !s.headers {
		standIns.text = commonTypedefs
	}
	for {
		var err error
		s.spec, err = cc.Types(s.ctx, standIns.text+s.join(s.pieces), s.includeDirs)
		refusal, refused := errors.AsType[*cc.Error](err)
		if !refused {
			return err
		}
		if !standIns.addFor(refusal.Messages) {
			return diag.List{s.locate(refusal.Messages[0])}
		}
	}
}

func (s *Set) locate(m cc.Message) *diag.Message {
	i, err := strconv.Atoi(strings.TrimPrefix(m.File, "piece"))
	if err != nil || i < 0 || i >= len(s.pieces) {
		return s.sources.Errorf(s.pieces[0].span, "%s:%d: %s", m.File, m.Line, m.Text)
	}
	span := s.pieces[i].span
	lines := slices.Collect(strings.Lines(s.pieces[i].text))
	span.Start += len(strings.Join(lines[:min(max(m.Line-1, 0), len(lines))], "")) + max(m.Column-1, 0)
	span.End = span.Start + 1
	return s.sources.Errorf(span, "%s", m.Text)
}

func (s *Set) types() *btf.Spec {
	if s.headers && !s.compiled {
		_ = s.compile() // headers that cannot be compiled give no types, and the lookup says which is missing
	}
	return s.spec
}

// Type returns a struct, union, enum or typedef that the script or its headers define, or nil.
func (s *Set) Type(kind, name string) btf.Type {
	if s.types() == nil {
		return nil
	}
	candidates, _ := s.spec.AnyTypesByName(name) // an error means that there are none
	for _, t := range candidates {
		if its, _, hollow := ir.Identify(t); its == kind && !hollow {
			return t
		}
	}
	return nil
}

// Enumerator finds a constant of the script's or its headers' enums.
func (s *Set) Enumerator(name string) (*btf.Enum, uint64, bool) {
	if s.types() == nil {
		return nil, 0, false
	}
	for t := range s.spec.All() {
		if enum, ok := t.(*btf.Enum); ok {
			if i := slices.IndexFunc(enum.Values, func(v btf.EnumValue) bool { return v.Name == name }); i >= 0 {
				return enum, enum.Values[i].Value, true
			}
		}
	}
	return nil, 0, false
}

// Macro is the last resort for a constant: the headers that the script imports, which are read after
// it is parsed, and the user-space copies of the kernel headers that it includes. It returns nil if they lack it.
func (s *Set) Macro(name string, use diag.Span) syntax.Expr {
	if s.macros == nil {
		s.macros = syntax.Defines{}
		s.macros.Read(s.kernelHeaderMacros()+s.headerMacros, func(string) bool { return false })
	}
	e, err := s.macros.Expand(name, use)
	if _, isName := e.(*syntax.Name); isName || err != nil {
		return nil
	}
	return e
}

// HasOwnMacro reports whether a header that is not the kernel's defines a name.
func (s *Set) HasOwnMacro(name string) bool {
	return strings.Contains(s.headerMacros, "#define "+name+" ")
}

func (s *Set) kernelHeaderMacros() string {
	if len(s.kernelHeaders) == 0 {
		return ""
	}
	var source strings.Builder
	for _, header := range s.kernelHeaders {
		fmt.Fprintf(&source, "#if __has_include(<%s>)\n#include <%[1]s>\n#endif\n", header)
	}
	lines, _ := cc.Macros(s.ctx, source.String(), s.includeDirs) // without them the name is unknown, which the caller says
	return lines
}
