package builtin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// kernelFormat matches the formats that the kernel's printers take.
var kernelFormat = lazy.Regexp(`^(?:[\t\n -$&-~]|%%|%[-+ 0]*[0-9]*(?:l{0,2}[diuxX]|[cs]))*$`)

func debugf(c Call) ir.Expr {
	format := literal(c, 0)
	return kernelPrintf(c, "KT_TRACE_PRINTF", format, formatValues(c, format))
}

// kernelPrintf has the kernel print, by one of the macros of printk.h.
func kernelPrintf(c Call, macro, format string, values []ir.Expr) ir.Expr {
	const maxValues = 12
	if !kernelFormat().MatchString(format) || len(values) > maxValues {
		c.Fail(0, "it takes ASCII text and up to 12 of %d %i %u %x %X %c %s, with widths", "the kernel prints this, and cannot use such a format")
	}
	var code strings.Builder
	written := slices.DeleteFunc(conversion().FindAllString(format, -1), func(s string) bool { return s == "%%" })
	for i, value := range values {
		switch t := value.Type(); {
		case t.Kind == ir.String:
			values[i] = ir.Address(value)
		case strings.HasSuffix(written[i], "s"):
			c.Fail(i+1, "", "the kernel prints only numbers and strings")
		}
		fmt.Fprintf(&code, "{%d}, ", i)
	}
	// As numbers, the format's bytes cannot be taken for C or for a placeholder.
	var text strings.Builder
	for _, b := range []byte(format) {
		fmt.Fprintf(&text, `\%03o`, b)
	}
	return codef(ir.VoidType, "printk.h", values, `%s("%s", %s0)`, macro, text.String(), code.String())
}
