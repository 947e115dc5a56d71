package gogen

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/typed"
)

// typeWriter declares Go types for the types of a script's values.
type typeWriter struct {
	names        scope
	declarations []string
	// declared finds a struct by its C name and its fields, so that each is declared once.
	declared map[[2]string]string
	written  map[*decode.Type]string
	imports  map[string]bool
}

func newTypeWriter() *typeWriter {
	return &typeWriter{
		names:    newScope("Options", "Tracer", "Start", "Record"),
		declared: map[[2]string]string{}, written: map[*decode.Type]string{},
		imports: map[string]bool{reflect.TypeFor[typed.Header]().PkgPath(): true},
	}
}

func (w *typeWriter) sortedImports() []string { return slices.Sorted(maps.Keys(w.imports)) }

// use returns how source spells a type, and imports its package.
func (w *typeWriter) use(t reflect.Type) string {
	named := t
	for named.Name() == "" && (named.Kind() == reflect.Slice || named.Kind() == reflect.Pointer) {
		named = named.Elem()
	}
	if named.PkgPath() != "" {
		w.imports[named.PkgPath()] = true
	}
	return strings.NewReplacer("[]uint8", "[]byte", "interface {}", "any").Replace(t.String())
}

// goType returns the Go type for t. A struct without a name of its own is named after hint.
func (w *typeWriter) goType(t *decode.Type, hint string) string {
	if leaf := typed.LeafType(t); leaf != nil {
		return w.use(leaf)
	}
	switch t.Kind {
	case decode.Pointer:
		if t.Implicit {
			return w.goType(t.Elem, hint)
		}
		return "*" + w.goType(t.Elem, hint)
	case decode.Array:
		return "[]" + w.goType(t.Elem, hint)
	case decode.Struct, decode.Tuple:
		if w.written[t] == "" {
			w.written[t] = w.declareStruct(t, hint)
		}
		return w.written[t]
	}
	return "any"
}

func (w *typeWriter) declareStruct(t *decode.Type, name string) string {
	doc := "a value of the script"
	if t.Name != "" {
		name, doc = t.Name, "C's "+t.Name
	}
	fields := newScope()
	var body strings.Builder
	if t.HasMeaning() {
		body.WriteString(fieldLine(fields.declare("Text", ""), "string", typed.MeaningTag))
	}
	for i, member := range t.Members {
		label := typed.Label(t, i)
		field := fields.declare(label, "Field")
		body.WriteString(fieldLine(field, w.goType(member.Type, name+field), label))
	}
	key := [2]string{name, body.String()}
	if w.declared[key] == "" {
		w.declared[key] = w.names.declare(name, "Struct")
		w.declarations = append(w.declarations, fmt.Sprintf("// %[1]s is %[2]s.\ntype %[1]s struct {\n%[3]s}", w.declared[key], doc, &body))
	}
	return w.declared[key]
}

func fieldLine(name, goType, label string) string {
	tag := typed.Tag + ":" + strconv.Quote(label)
	if strconv.CanBackquote(tag) {
		return fmt.Sprintf("%s %s `%s`\n", name, goType, tag)
	}
	return fmt.Sprintf("%s %s %q\n", name, goType, tag)
}

// sameGoType reports whether one Go type holds the values of both types.
func sameGoType(a, b *decode.Type) bool {
	if leaf := typed.LeafType(a); a == b || leaf != nil {
		return leaf == typed.LeafType(b)
	}
	if a.Kind != b.Kind || (a.Elem == nil) != (b.Elem == nil) || a.Elem != nil && !sameGoType(a.Elem, b.Elem) {
		return false
	}
	return slices.EqualFunc(a.Members, b.Members, func(a, b decode.Member) bool { return a.Name == b.Name && sameGoType(a.Type, b.Type) })
}

// scope hands out exported identifiers, each once.
type scope map[string]bool

func newScope(reserved ...string) scope {
	s := scope{}
	for _, name := range reserved {
		s[name] = true
	}
	return s
}

// declare makes an identifier of text, with prefix before it if it does not start with a letter.
func (s scope) declare(text, prefix string) string {
	base := identifier(text)
	if base == "" || unicode.IsDigit(rune(base[0])) {
		base = prefix + base
	}
	name := base
	for n := 2; s[name]; n++ {
		name = base + strconv.Itoa(n)
	}
	s[name] = true
	return name
}

// identifier joins the ASCII words of text in camel case.
func identifier(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	for i, word := range words {
		words[i] = strings.ToUpper(word[:1]) + word[1:]
	}
	return strings.Join(words, "")
}
