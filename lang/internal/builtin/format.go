package builtin

import (
	"fmt"
	"math"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// A conversion's groups are its flags, width and precision, and then its letters. Any other % is text.
var conversion = lazy.Regexp(`%%|%([-+ #0']*[0-9]*(?:\.[0-9]*)?)[hlLqjzt]*(rx|rh|gr|[diuoxXpcsrfFeEgG])`)

var wellFormed = lazy.Regexp(`^%[-+ #0]*[0-9]{0,6}(?:\.[0-9]{0,6})?(?:hh|h|ll|l|j|z|t)?(?:rx|rh|gr|[diuoxXpcsr])$`)

const conversionsHint = "the conversions are %d %i %u %o %x %X %c %p %s %r %rx %rh %gr, and %% is a percent sign"

// formatValues checks the arguments after a format against its conversions.
func formatValues(c Call, format string) []ir.Expr {
	var values []ir.Expr
	for _, match := range conversion().FindAllStringSubmatch(format, -1) {
		written, letters := match[0], match[2]
		if written == "%%" {
			continue
		}
		if !wellFormed().MatchString(written) {
			c.Fail(0, conversionsHint, "bad conversion %q in this format", written)
		}
		i := len(values) + 1
		if i == c.Len() {
			c.Fail(0, "%% is a percent sign", "no value is given for %s, conversion %d of this format", written, i)
		}
		values = append(values, formatValue(c, i, written, letters))
	}
	if extra := len(values) + 1; extra < c.Len() {
		c.Fail(extra, conversionsHint, "the format has no conversion for this value")
	}
	return values
}

func formatValue(c Call, i int, written, letters string) ir.Expr {
	if letters == "s" {
		if e, isParameter := c.Parameter(i); isParameter {
			return e
		}
	}
	value := c.InPlace(i)
	if letters == "s" {
		value = c.AsText(value)
	}
	switch t := value.Type(); {
	case letters[0] == 'r':
		if t.Kind != ir.Buffer {
			c.Fail(i, "make one with buf()", "%s takes a buffer, not %s", written, t)
		}
	case letters != "s":
		if !t.IsNumber() {
			c.Fail(i, "print it with %s", "%s takes a number, not %s", written, t)
		}
		if t.Kind == ir.Int && t.Size == 8 && plainDecimal().MatchString(written) && !fitsInt(value) {
			return ir.C(t, "helpers.h", "kt_for_int({0}, {1})", value, &ir.Counter{Kind: object.NumberCut, Span: c.Span()})
		}
	case t.Kind == ir.Array && isBytes(t), t.Kind == ir.Pointer && t.Elem.Kind == ir.Int && t.Elem.Size == 1:
		return readString(c, value, nil)
	case t.Kind == ir.Pointer || t.Kind == ir.Int && t.Enum() == nil:
		c.Fail(i, "print it with %d, or read a string at that address with str()", "%s takes a string, not %s", written, t)
	}
	return value
}

// plainDecimal matches the conversions that keep 32 bits without the script having asked for a width.
var plainDecimal = lazy.Regexp(`^%[^a-z]*[diu]$`)

func fitsInt(value ir.Expr) bool {
	k, known := value.(*ir.Const)
	return known && int64(k.Bits) >= math.MinInt32 && int64(k.Bits) <= math.MaxUint32
}

// formatConstants applies a format when the script is compiled.
func formatConstants(c Call) string {
	format := literal(c, 0)
	formatValues(c, format)
	next := 0
	return conversion().ReplaceAllStringFunc(format, func(written string) string {
		if written == "%%" {
			return "%"
		}
		next++
		k, known := c.Arg(next).(*ir.Const)
		if !known {
			c.Fail(next, "", "this must be a constant")
		}
		match := conversion().FindStringSubmatch(written)
		verb := "%" + match[1] + strings.NewReplacer("i", "d", "u", "d", "p", "x", "gr", "x", "s", "v").Replace(match[2])
		switch {
		case k.T.Kind == ir.String:
			return fmt.Sprintf(verb, k.Text)
		case k.Negative():
			return fmt.Sprintf(verb, int64(k.Bits))
		}
		return fmt.Sprintf(verb, k.Bits)
	})
}
