package printfmt

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var names = Names{
	Fields:     map[string]Field{"a": {Offset: 0, Size: 4}, "b": {Offset: 4, Size: 4, Signed: true}, "raw": {Offset: 8, Size: 8, IsArray: true}},
	Enumerator: func(name string) (int64, bool) { return 9, name == "NINE" },
	Typedef:    func(name string) (Integer, bool) { return Integer{Size: 1}, name == "u8" },
	Jiffy:      4 * time.Millisecond,
}

// show gives a field's text after a trip through a recording, in brackets unless it is whole.
func show(t rapid.TB, call, field string, a uint32, b int32) string {
	format := Parse(call, names)[field]
	if format == nil {
		return ""
	}
	format, err := Decode(format.Encode())
	if err != nil {
		t.Fatalf("%s: %v", call, err)
	}
	record, f := append(le.AppendUint32(le.AppendUint32(nil, a), uint32(b)), 2, 0, 0, 80, 10, 0, 0, 1), names.Fields[field]
	text, whole := format.Append(nil, Value{record, f.Offset, record[f.Offset:][:f.Size]})
	if !whole && len(text) > 0 {
		return "(" + string(text) + ")"
	}
	return string(text)
}

func TestFormats(t *testing.T) {
	for _, test := range []struct {
		call, field string
		a           uint32
		b           int32
		want        string
	}{
		{`"dev %d,%d", ((unsigned int) ((REC->a) >> 20)), ((unsigned int) ((REC->a) & ((1U << 20) - 1)))`, "a", 7<<20 | 3, 0, "7,3"},
		{`"vec=%u [action=%s]", REC->a, __print_symbolic(REC->a, { 1, "TIMER" }, { NINE, "RCU" })`, "a", 9, 0, "RCU"},
		{`"%s", __print_symbolic(REC->a, { UNKNOWN, "WRONG" }, { 1, "ONE" })`, "a", 0, 0, ""},
		{`"%s%s", REC->a & 255 ? __print_flags(REC->a & 255, "|", { 1, "S" }, { 2, "D" }) : "R", REC->a & 256 ? "+" : ""`, "a", 256, 0, "R+"},
		{`"%s on=%s", __print_flags(REC->a, "|", { 1, "A" }, { 2, "B" }), REC->a & 2 ? "true" : "false"`, "a", 0x13, 0, "A|B|0x10"},
		{`"%s", __print_flags(REC->a & 3, "|", { 1, "A" })`, "a", 0x11, 0, "(A)"},
		{`"%u", jiffies_to_msecs(REC->a)`, "a", 3, 0, "(12ms)"},
		{`"%s", REC->b == 1 ? __print_symbolic(REC->a, { 2, "X" }) : __print_symbolic(REC->a, { 2, "Y" })`, "a", 2, 1, "X"},
		{`"%pISpc", REC->raw`, "raw", 0, 0, "10.0.0.1:80"},
		{`"%u %s", REC->a, in_the_kernel(REC->a)`, "a", 1, 0, ""},
	} {
		if got := show(t, test.call, test.field, test.a, test.b); got != test.want {
			t.Errorf("%s gives %q, want %q", test.call, got, test.want)
		}
	}
}

func TestExtractionsAgreeWithGo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, shift, mask := rapid.Uint32().Draw(t, "a"), rapid.IntRange(1, 31).Draw(t, "shift"), rapid.Uint32().Draw(t, "mask")
		call := fmt.Sprintf(`"%%u:%%u", (REC->a >> %d) & %#xU, (u8)(REC->a + 1)`, shift, mask)
		if got, want := strings.Trim(show(t, call, "a", a, 0), "()"), fmt.Sprintf("%d:%d", a>>shift&mask, uint8(a+1)); got != want {
			t.Fatalf("%s gives %s, want %s", call, got, want)
		}
	})
}

func TestAnyCallSurvivesARecording(t *testing.T) {
	words := strings.Fields(`REC->a REC->b REC->raw ( ) { } , ? : / % << >> - ~ & == 0 64 NINE "s" (u8) __print_flags( __print_symbolic( __print_hex( jiffies_to_msecs(`)
	rapid.Check(t, func(t *rapid.T) {
		verb := rapid.SampledFrom([]string{"%s", "%x", "%c", "%*ph", "%pI4", "%lld"}).Draw(t, "verb")
		call := `"` + verb + `", ` + strings.Join(rapid.SliceOfN(rapid.SampledFrom(words), 0, 9).Draw(t, "words"), " ")
		for field := range names.Fields {
			if text := show(t, call, field, 5, -1); len(text) > 200 {
				t.Fatalf("%s gives %s", call, text)
			}
		}
	})
}
