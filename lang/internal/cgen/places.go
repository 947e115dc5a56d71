package cgen

import (
	"fmt"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// place emits what e needs, and returns a C lvalue that holds it. The caller only reads it.
func (g *generator) place(e ir.Expr) string {
	if field, ok := e.(*ir.Field); ok {
		return g.place(field.X) + "." + fieldName(field.X.Type(), field.Index)
	}
	if !e.Type().IsScalar() {
		switch e := e.(type) {
		case *ir.Const:
			return g.literal(e)
		case *ir.Get:
			return g.vars[e.Var]
		case *ir.From:
			return g.place(e.X)
		case *ir.Bound:
			return g.boundPlace(e)
		case *ir.Lookup:
			return g.lookup(e)
		}
	}
	place := g.temporary(e.Type(), "value")
	g.store(place, e.Type(), e)
	return place
}

// store evaluates e into dst, whose type t is e's or wider. e must not read dst.
func (g *generator) store(dst string, t *ir.Type, e ir.Expr) {
	if e.Type().Kind == ir.Never {
		g.effect(e)
		return
	}
	if t.IsScalar() {
		g.printf("%s = %s;", word(dst), bare(g.scalar(e)))
		return
	}
	switch e := e.(type) {
	case *ir.Convert:
		g.store(dst, t, e.X)
	case *ir.Saved:
		g.store(dst, t, e.X)
	case *ir.From:
		g.store(dst, t, e.X)
	case *ir.At:
		g.at(e, func() { g.store(dst, t, e.X) })
	case *ir.Block:
		g.enter(e)
		g.store(dst, t, e.Result)
	case *ir.If:
		g.branches(g.scalar(e.Condition), func() { g.store(dst, t, e.Then) }, func() { g.store(dst, t, e.Else) })
	case *ir.MakeTuple:
		if len(e.Elems) == 0 {
			g.zero(dst, t)
		}
		for i, elem := range e.Elems {
			j := t.FieldFor(e.T, i)
			g.store(dst+"."+fieldName(t, j), t.Fields[j], elem)
		}
	case *ir.MakeWords:
		for i, w := range e.Words {
			g.printf("((u64 *)&%s)[%d] = %s;", dst, i, bare(g.scalar(w)))
		}
	case *ir.MapGet:
		g.withEntry(e.Map, verbFind, e.Key, func(entry string) {
			g.branches(entry, func() { g.copy(dst, t, entry+"->value", e.T) }, func() { g.zero(dst, t) })
		})
	default:
		g.produce(dst, t, e)
	}
}

// produce handles values that support code writes, or that are already somewhere.
func (g *generator) produce(dst string, t *ir.Type, e ir.Expr) {
	fits := ir.Same(t, e.Type()) || t.IsLong() && e.Type().IsLong()
	if call, ok := e.(*ir.Call); ok && fits {
		g.printf("%s;", g.call(call, dst))
	} else if load, ok := e.(*ir.Load); ok && fits {
		g.loadInto(dst, load)
	} else {
		g.copy(dst, t, g.place(e), e.Type())
	}
}

func (g *generator) loadInto(dst string, e *ir.Load) {
	address, faults := bare(g.scalar(e.Address)), g.counter(object.ReadFault, &e.Span, "")
	if e.T.Kind != ir.String {
		g.include("memory.h")
		g.printf("kt_load_bytes(&%s, %d, %s, %d);", dst, e.T.Sizeof(), address, faults)
		return
	}
	g.include("strings.h")
	g.needsScratch = true
	// A char array may be full, with no NUL; a string's storage has room for one more.
	room, limit := e.T.Size, fmt.Sprint(e.T.Size)
	if e.Length != nil {
		room, limit = e.T.Size-1, g.scalar(e.Length)
	}
	g.printf("kt_read_string(KT_BLOB(%s), %d, %d, %s, %s, %d);", dst, e.T.Words(), room, address, limit, faults)
}

// copy copies a place to one whose type is the same or wider.
func (g *generator) copy(dst string, to *ir.Type, src string, from *ir.Type) {
	switch {
	case to.IsScalar():
		g.printf("%s = %s;", word(dst), word(src))
	case from.IsLong():
		g.printf("kt_copy_blob(KT_BLOB(%s), KT_BLOB(%s), %d);", dst, src, from.Words())
	case from.Kind == ir.Tuple && (from.HasLong() || !ir.Same(to, from)):
		for i, field := range from.Fields {
			j := to.FieldFor(from, i)
			g.copy(dst+"."+fieldName(to, j), to.Fields[j], src+"."+fieldName(from, i), field)
		}
	default:
		g.printf("kt_copy(&%s, &%s, %d);", dst, src, from.Storage())
		if extra := to.Storage() - from.Storage(); extra > 0 && !to.IsLong() {
			g.printf("kt_zero((char *)&%s + %d, %d);", dst, from.Storage(), extra)
		}
	}
}

func (g *generator) zero(dst string, t *ir.Type) {
	switch {
	case t.IsLong():
		g.printf("kt_zero(&%s, %d);", dst, wire.BlobHeader+16)
	case t.HasLong():
		for i, field := range t.Fields {
			g.zero(dst+"."+fieldName(t, i), field)
		}
	default:
		g.printf("kt_zero(&%s, %d);", dst, t.Storage())
	}
}

// sameness is what equal compares by.
type sameness bool

const (
	// sameValue is the script's ==, for which a string that could not be read is empty.
	sameValue sameness = false
	sameKey   sameness = true
)

// equal returns a C condition that holds if two places have equal contents.
func (g *generator) equal(a string, aType *ir.Type, b string, bType *ir.Type, by sameness) string {
	if aType.IsScalar() {
		return word(a) + " == " + word(b)
	}
	if aType.Kind == ir.Tuple {
		parts := []string{"1"}
		for i, field := range aType.Fields {
			j := bType.FieldFor(aType, i)
			parts = append(parts, g.equal(a+"."+fieldName(aType, i), field, b+"."+fieldName(bType, j), bType.Fields[j], by))
		}
		return strings.Join(parts[min(1, len(aType.Fields)):], " && ")
	}
	g.include("digest.h")
	if !aType.IsBlob() {
		words := aType.Storage() / 8
		g.needsScratch = g.needsScratch || words > ir.ShortWords
		return fmt.Sprintf("kt_same_words(&%s, &%s, %d, %[3]d)", a, b, words)
	}
	words := min(aType.Words(), bType.Words())
	if by == sameValue && !aType.IsStack() {
		return fmt.Sprintf("kt_same_text(KT_BLOB(%s), KT_BLOB(%s), %d)", a, b, words)
	}
	return fmt.Sprintf("kt_same_blob(KT_BLOB(%s), KT_BLOB(%s), %d, %d)", a, b, words, bit(aType.IsStack()))
}

// digest emits the steps that fold a place into the C variable digest.
func (g *generator) digest(place string, t *ir.Type) {
	g.include("digest.h")
	switch words := t.Storage() / 8; {
	case t.Kind == ir.Tuple:
		for i, field := range t.Fields {
			g.digest(place+"."+fieldName(t, i), field)
		}
	case t.IsLong():
		g.printf("digest = kt_digest_blob(digest, KT_BLOB(%s), %d, %d);", place, t.Words(), bit(t.IsStack()))
	case words == 1:
		g.printf("digest = kt_mix(digest, %s);", word(place))
	default:
		g.printf("digest = kt_digest_words(digest, &%s, %d, %[2]d);", place, words)
	}
}
