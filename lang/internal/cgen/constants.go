package cgen

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/ktrace/ktrace/lang/internal/ir"
)

const readOnly = `__attribute__((section(".rodata")))`

func stringInitializer(text string) string {
	length, _, _ := strings.Cut(text, "\x00")
	return fmt.Sprintf("{%d, KT_WHOLE, %s}", len(length), quote(length))
}

// literal returns the place of a string constant.
func (u *unit) literal(c *ir.Const) string {
	if strings.ContainsFunc(c.Text, unicode.IsControl) {
		// The printers let the script's own strings hold escapes, and no others.
		u.text(c.CString())
	}
	ctype := u.ctype(c.T, plain)
	return u.declare(ctype+quote(c.Text), func() (string, string) {
		name := fmt.Sprintf("text_%d", u.serial("text"))
		return name, fmt.Sprintf("static const %s %s %s = %s;\n", ctype, name, readOnly, stringInitializer(c.Text))
	})
}

// binding returns the variable that the runtime sets.
func (u *unit) binding(e *ir.Bound) string {
	ctype, dimension := "u64", ""
	if !e.T.IsScalar() {
		ctype = u.ctype(e.T, plain)
	}
	if e.Index != nil {
		dimension = fmt.Sprintf("[%d]", e.Length)
	}
	b := e.Binding
	return u.declare(fmt.Sprint("binding ", b.Kind, b.Type, " ", b.Name), func() (string, string) {
		b.Variable = fmt.Sprintf("kt_%s_%s_%d", b.Kind, identifier(b.Name), u.serial("binding"))
		u.manifest.Bindings = append(u.manifest.Bindings, b)
		return b.Variable, fmt.Sprintf("const volatile %s %s%s;\n", ctype, b.Variable, dimension)
	})
}

func (g *generator) boundPlace(e *ir.Bound) string {
	variable := g.binding(e)
	if e.Index == nil {
		return g.pointTo(e.T, "kt_hide(&"+variable+")")
	}
	return g.element(e.T, variable, e.Index, e.Length)
}

func (g *generator) lookup(e *ir.Lookup) string {
	ctype := g.ctype(e.T, plain)
	rows := ""
	for _, text := range e.Texts {
		rows += "\t" + stringInitializer(text) + ",\n"
	}
	table := g.declare(rows, func() (string, string) {
		name := fmt.Sprintf("table_%d", g.serial("table"))
		return name, fmt.Sprintf("static const %s %s[] %s = {\n%s};\n", ctype, name, readOnly, rows)
	})
	return g.element(e.T, table, e.Index, len(e.Texts))
}

// element returns the place of table[index], or of "" if the index is not below length.
func (g *generator) element(t *ir.Type, table string, index ir.Expr, length int) string {
	i := g.hold(g.scalar(index))
	g.printf("KT_PIN(%s);", i)
	return g.pointTo(t, fmt.Sprintf("%s < %d ? kt_hide(&%s[%s]) : kt_hide(&%s)", i, length, table, i, g.literal(&ir.Const{Typed: ir.Typed{T: t}})))
}

func (g *generator) pointTo(t *ir.Type, address string) string {
	name := g.name("p")
	g.printf("const %s *%s = %s;", g.ctype(t, plain), name, address)
	return "(*" + name + ")"
}

func (u *unit) nameTable(e *ir.Names) string {
	ctype := u.ctype(e.Element, plain)
	return u.declare(e.Map, func() (string, string) {
		return e.Map, fmt.Sprintf("KT_MAP(%s, KT_ARRAY, u32, %s, 1, 0);\n", e.Map, ctype)
	})
}
