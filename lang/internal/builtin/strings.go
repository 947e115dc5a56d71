package builtin

import (
	"fmt"
	"math"
	"math/bits"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

var stringFunctions = []Builtin{
	{
		Name: "str", Signatures: sigs("string str(char *data)", "string str(char *data, uint64 size)"), MinArgs: 1, MaxArgs: 2, Lower: str,
		Doc: "Reads a string from kernel or user memory, up to its NUL or `size` - 1 bytes. One that is longer than `max_strlen` allows is cut and marked, " +
			"and one that cannot be read prints as a fault marker. It also takes a string of Go, Rust or C++.",
		Example: `begin { print(str("hello", 5)); exit() }`, Output: "hell\n",
	},
	{
		Name: "buf", Signatures: sigs("buffer buf(void *data, int64 length)", "buffer buf(array)"), MinArgs: 1, MaxArgs: 2, Lower: buf,
		Doc: "Reads bytes, up to `max_strlen` of them, for `%r`, `%rx` or `%rh`.", Example: `begin { printf("%rh\n", buf(pton("10.0.0.255"))); exit() }`, Output: "0a 00 00 ff\n",
	},
	{
		Name: "strlen", Signatures: sigs("uint64 strlen(string)"), MinArgs: 1, MaxArgs: 1, Lower: strlen,
		Doc: "The length of a string. Like the other functions on strings, it also takes a pointer or an array of bytes.", Example: `begin { print(strlen("abc")); exit() }`, Output: "3\n",
	},
	{
		Name: "strcap", Signatures: sigs("int64 strcap(string)"), MinArgs: 1, MaxArgs: 1,
		Lower: func(c Call) ir.Expr { return ir.Literal(int64(capacity(c))) },
		Doc:   "The room that a string has, with its NUL.", Example: `begin { print(strcap(comm)); exit() }`, Output: "16\n",
	},
	{
		Name: "strncmp", Signatures: sigs("int64 strncmp(string a, string b, int64 length)"), MinArgs: 3, MaxArgs: 3, Lower: strncmp,
		Doc: "0 if two strings agree in their first `length` bytes, else 1.", Example: `begin { $s = "kworker/1"; print(strncmp($s, "kworker", 7)); exit() }`, Output: "0\n",
	},
	{
		Name: "strstr", Signatures: sigs("int64 strstr(string haystack, string needle)"), MinArgs: 2, MaxArgs: 2, Lower: strstr,
		Doc: "Where `needle` first stands in `haystack`, or -1.", Example: `begin { $s = "aab"; print(strstr($s, "ab")); exit() }`, Output: "1\n",
	},
	{
		Name: "str_concat", Signatures: sigs("string str_concat(string a, string b)"), MinArgs: 2, MaxArgs: 2, Lower: concatenate,
		Doc: "One string and then the other. A result longer than `max_strlen` allows is cut and marked.", Example: `begin { $s = "a"; print(str_concat($s, "bc")); exit() }`, Output: "abc\n",
	},
	{
		Name: "default_str_length", Signatures: sigs("const int default_str_length"),
		Lower: func(c Call) ir.Expr { return ir.Literal(int64(c.Config().MaxStrlen)) },
		Doc:   "The value of `max_strlen`.", Example: `begin { print(default_str_length); exit() }`, Output: "1024\n",
	},
	{
		Name: "memcmp", Signatures: sigs("int64 memcmp(a, b, uint64 count)"), MinArgs: 3, MaxArgs: 3, Lower: memcmp,
		Doc:     "Compares the bytes of two values, or of what two pointers point at. It gives 0, or the difference of the first two that differ.",
		Example: `begin { print(memcmp("abc", "abd", 3)); exit() }`, Output: "-1\n",
	},
	{
		Name: "path", Signatures: sigs("string path(struct path *path, const int size)", "string path(int fd, const int size)"), MinArgs: 1, MaxArgs: 2, Lower: path,
		Doc:     "The full name of a `struct path`, or of one of the current process's descriptors, in any probe. One that is longer than `size` or `max_strlen` is cut at the front.",
		Example: `begin { print(path(curtask.fs.root)); exit() }`, Output: "/\n",
	},
	{
		Name: "kptr", Signatures: sigs("T *kptr(T *pointer)"), MinArgs: 1, MaxArgs: 1, Lower: func(c Call) ir.Expr { return address(c, 0) },
		Doc:     "Gives its argument. ktrace tells kernel from user memory by the address, so neither this nor `uptr` is needed.",
		Example: `begin { print(kptr(curtask) == curtask); exit() }`, Output: "true\n",
	},
}

// readString reads at a pointer or in an array. limit is nil if only the NUL ends the string.
func readString(c Call, source, limit ir.Expr) ir.Expr {
	size := c.Config().MaxStrlen
	if t := source.Type(); t.Kind == ir.Array {
		if source = ir.Address(source); limit == nil && t.Size > 0 {
			limit = ir.Literal(int64(t.Size))
		}
	}
	if limit == nil {
		limit = ir.Number(ir.Uint64, math.MaxUint64)
	}
	if k, known := limit.(*ir.Const); known && k.Bits < uint64(size) {
		size = int(k.Bits) + 1
	}
	pageIn(c, source, size)
	return &ir.Load{Typed: ir.Typed{T: ir.StringOf(size)}, Address: source, Length: limit, Span: c.Span()}
}

// lengthArgument returns an argument that counts bytes. A negative one, such as a failed read's result, counts none.
func lengthArgument(c Call, i int) ir.Expr {
	n := integer(c, i)
	if _, known := n.(*ir.Const); known {
		return ir.Literal(constant(c, i, 0, math.MaxInt64))
	}
	// Linux 6.12 gets the bounds wrong on a length whose low bits it knows, such as pages * 4096.
	return ir.C(ir.Uint64, "", "((s64){0} < 0 ? 0 : {0} + kt_unknown_zero)", n)
}

// lessNUL gives the characters that fit in size bytes.
func lessNUL(size ir.Expr) ir.Expr {
	if k, known := size.(*ir.Const); known {
		return ir.Literal(int64(max(k.Bits, 1) - 1))
	}
	return ir.C(ir.Uint64, "", "({0} ? {0} - 1 : 0)", size)
}

func str(c Call) ir.Expr {
	source, isParameter := c.Parameter(0)
	if !isParameter {
		source = c.AsText(c.InPlace(0))
	}
	var limit ir.Expr
	if c.Len() == 2 {
		limit = lessNUL(lengthArgument(c, 1))
	}
	switch t := source.Type(); {
	case t.Kind == ir.String && limit == nil:
		return source
	case t.Kind == ir.String:
		return ir.Cut(source, limit)
	case t.Kind != ir.Int && t.Kind != ir.Pointer && !isBytes(t):
		c.Fail(0, "", "expected a pointer, an address or an array of bytes, found %s", t)
	}
	return readString(c, source, limit)
}

func buf(c Call) ir.Expr {
	source := c.InPlace(0)
	var length ir.Expr
	switch t := source.Type(); {
	case t.Kind == ir.Array || t.Kind == ir.String || t.Kind == ir.Struct:
		length = ir.Literal(int64(t.Sizeof()))
		if load, ok := ir.Bare(source).(*ir.Load); ok && load.Length != nil && t.Kind == ir.Array {
			length = load.Length
		}
		source = ir.Address(source)
	case t.Kind != ir.Int && t.Kind != ir.Pointer:
		c.Fail(0, "", "expected a pointer, an address or an array, found %s", t)
	case c.Len() == 1:
		c.Fail(Whole, "", "buf needs a length, unless it is given an array")
	}
	if c.Len() == 2 {
		length = lengthArgument(c, 1)
	}
	t := &ir.Type{Kind: ir.Buffer, Size: c.Config().MaxStrlen}
	if k, known := length.(*ir.Const); known {
		t.Size = int(min(k.Bits, uint64(t.Size)))
	}
	return ir.ReadBuffer(t, source, length, c.Span())
}

func strlen(c Call) ir.Expr {
	s := text(c, 0)
	if k, known := s.(*ir.Const); known {
		return ir.Literal(int64(len(k.CString())))
	}
	return ir.C(ir.Uint64, "", "{0}->length", s)
}

func capacity(c Call) int {
	if t := c.InPlace(0).Type(); isBytes(t) {
		return t.Size
	}
	return text(c, 0).Type().Size
}

func bothKnown(a, b ir.Expr) (x, y string, known bool) {
	ka, aKnown := a.(*ir.Const)
	kb, bKnown := b.(*ir.Const)
	if !aKnown || !bKnown {
		return "", "", false
	}
	return ka.CString(), kb.CString(), true
}

func concatenate(c Call) ir.Expr {
	a, b := text(c, 0), text(c, 1)
	if x, y, known := bothKnown(a, b); known && len(x+y) < object.LongestString {
		return ir.Text(x + y)
	}
	// As max_strlen does, the limit keeps a loop that appends from growing a variable's type for ever, and doubling gets there soon.
	first, second := a.Type().Size, b.Type().Size
	t := ir.StringOf(min(1<<bits.Len(uint(first+second-2)), max(first, second, c.Config().MaxStrlen)))
	room := &ir.Work{C: fmt.Sprintf("struct { char text[%d]; }", (first+second+7)&^7)}
	return codef(t, "concat.h", list(a, b, room), "kt_concat({dst}, %d, %d, {0}, %d, {1}, %d, {2})", t.Words(), t.Size-1, first, second)
}

func strncmp(c Call) ir.Expr {
	a, b, length := text(c, 0), text(c, 1), lengthArgument(c, 2)
	if x, y, known := bothKnown(a, b); known {
		if n, fixed := length.(*ir.Const); fixed {
			return ir.As(ir.Int64, ir.Truth(x[:min(uint64(len(x)), n.Bits)] != y[:min(uint64(len(y)), n.Bits)]))
		}
	}
	return codef(ir.Int64, "search.h", list(a, b, length), "kt_prefixes_differ({0}, %d, {1}, %d, {2})", a.Type().Words(), b.Type().Words())
}

func strstr(c Call) ir.Expr {
	haystack, needle := text(c, 0), text(c, 1)
	if x, y, known := bothKnown(haystack, needle); known {
		return ir.Literal(int64(strings.Index(x, y)))
	}
	cut := &ir.Counter{Kind: object.LoopCut, Span: c.Span()}
	return codef(ir.Int64, "search.h", list(haystack, needle, cut), "kt_find({0}, %d, {1}, %d, {2})", haystack.Type().Words(), needle.Type().Words())
}

// bytesOf returns the address of what a pointer points at, or of any other value.
func bytesOf(c Call, i int) ir.Expr {
	e := c.InPlace(i)
	if e.Type().Kind == ir.Pointer {
		return e
	}
	return ir.Address(e)
}

func memcmp(c Call) ir.Expr {
	return codef(ir.Int64, "memcmp.h", list(bytesOf(c, 0), bytesOf(c, 1), lengthArgument(c, 2), ir.Faults(c.Span())), "kt_memcmp({0}, {1}, {2}, {3})")
}

func path(c Call) ir.Expr {
	source := c.InPlace(0)
	switch t := source.Type(); {
	case t.String() == "struct path":
		source = ir.Address(source)
	case t.Kind == ir.Int:
		source = ir.C(ir.Uint64, "path.h", "kt_path_of_number({0})", source)
	case t.String() != "struct path *":
		c.Fail(0, "a struct file has one in f_path", "expected a struct path, a pointer to one or a descriptor, found %s", t)
	}
	t := ir.StringOf(c.Config().MaxStrlen)
	if c.Len() == 2 {
		t = ir.StringOf(int(constant(c, 1, 1, object.LongestString)))
	}
	// Cleared first, since a short string is zero to its end.
	return codef(t, "path.h", list(&ir.Work{C: "struct kt_path_work"}, source, ir.Faults(c.Span())),
		"kt_zero({dst}, %d), kt_read_path({0}, {dst}, %d, {1}, {2})", min(t.Storage(), 8+8*ir.ShortWords), t.Size)
}
