package output

import (
	"bytes"
	"io"
	"math"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/event"
)

func same(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("(-want +got)\n%s", cmp.Diff(want, got))
	}
}

func TestPrintf(t *testing.T) {
	buffer := blobOf(typetag.Tag{Kind: typetag.Buffer}, wire.BlobWhole, []byte("a\n\xfe"))
	fault := blobOf(typetag.Tag{Kind: typetag.String}, wire.BlobFault, nil)
	copy(fault.data[16:], words(0xdead))
	for _, test := range []struct {
		format string
		value  datum
		want   string
	}{
		// The integers are as glibc prints them.
		{"%d %%", unsigned(0xfffffffe), "-2 %"},
		{"%ld", unsigned(0xfffffffe), "4294967294"},
		{"%lld", signed(math.MinInt64), "-9223372036854775808"},
		{"%hhd", signed(255), "-1"},
		{"%hu", signed(-1), "65535"},
		{"%zx", signed(-1), "ffffffffffffffff"},
		{"%#08X", signed(171), "0X0000AB"},
		{"%#x", signed(0), "0"},
		{"%#o", signed(8), "010"},
		{"%+05i", signed(42), "+0042"},
		{"% d", signed(42), " 42"},
		{"%06d", signed(-42), "-00042"},
		{"%-6d|", signed(-42), "-42   |"},
		{"%06.3d", signed(7), "   007"},
		{"%.0d", signed(0), ""},
		{"%p", unsigned(1 << 40), "0x10000000000"},
		{"%3c", signed('A'), "  A"},
		{"%c", signed(27), `\x1b`},
		{"%.2f", signed(-3), "-3.00"},
		{"%gr", unsigned(0xdc0), "GFP_KERNEL|__GFP_ZERO"},
		{"%5s|", str("ab"), "   ab|"},
		{"%-5.1s|", str("ab"), "a    |"},
		{"%s", cutString("ab", 9), "ab.."},
		{"%s", fault, "<fault 0xdead>"},
		{"\x1b[1m%s", str("\x1b[2J\n\t\\\xff\u009b\u202eé"), "\x1b[1m" + `\x1b[2J\n` + "\t" + `\\xff\xc2\x9b\xe2\x80\xaeé`},
		{"%r", buffer, `a\x0a\xfe`},
		{"%rx", buffer, `\x61\x0a\xfe`},
		{"%rh", buffer, "61 0a fe"},
		{"%s", tuple(signed(1), str("b")), "(1, b)"},
		{"%s", structOf(0, signed(1).as("f_a"), str("b").as("f_b")), "{ .a = 1, .b = b }"},
		{"%s", marked(typetag.Tag{Kind: typetag.Inet}, words(2, 0x0100007f, 0)), "127.0.0.1"},
		{"%s", marked(typetag.Tag{Kind: typetag.MAC}, words(0xab0504030201)), "01:02:03:04:05:AB"},
		{"%s", stackOf("", 0x1004, 0x2000), "\n        f1+4\n        f2+0\n"},
		{"%s", stackOf("perf", 0x1004), "\n\t1004 f1+4 (/bin/app)\n"},
		{"%s", stackOf("raw", 0x1004), "\n1004\n"},
		{"%y %", signed(1), "%y %"},
	} {
		if got := printed(t, "text", Options{}, recordOf(t, object.Printf, test.format, test.value)); got != test.want {
			t.Errorf("%q gives %q, want %q", test.format, got, test.want)
		}
	}
}

func TestOwnLiteralsKeepTheirEscapes(t *testing.T) {
	record := recordOf(t, object.Printf, "%s %s", str("\x1b[31m"), str("\x1b[32m"))
	record.Schema.Literals = []event.Text{"\x1b[31m"}
	same(t, printed(t, "text", Options{}, record), "\x1b[31m \\x1b[32m")
}

func TestOutIsOneLineWithListingsBelow(t *testing.T) {
	record := recordOf(t, object.Out, "", signed(-1).as("n"), str("a\"\n").as("s"), stackOf("", 0x1004).as("ustack"),
		marked(typetag.Tag{Kind: typetag.Map}, words(0)).as("@m"))
	copy(record.Data[wire.HeaderComm:], "x=1 \n")
	record.Maps = []*event.Map{mapOf(t, object.Aggregation{}, str("k"), signed(5))}
	same(t, printed(t, "text", Options{}, record), `01:00:00.500000 x=1\x20\n/4121 kprobe:f n=-1 s="a\"\n" ustack=<fp, 1 frame> @m=<1 entry>
    ustack:
        f1+4
    @m[k]: 5
`)
	same(t, printed(t, "json", Options{}, &event.Clock{Boot: 7}, record),
		`{"type":"record","time":"1970-01-01T01:00:00.500000007Z","nsecs":3600500000000,"cpu":1,"pid":4121,"tid":4122,"comm":"x=1 \n","probe":"kprobe:f",`+
			`"data":{"n":-1,"s":"a\"\n","ustack":{"source":"fp","truncated":false,"complete":false,"frames":[{"addr":"0x1004","symbol":"f1","offset":4,"object":"/bin/app"}]},`+
			`"@m":[{"key":["k"],"value":5}]}}`+"\n")
}

func TestOutWrapsAsATree(t *testing.T) {
	long := str(strings.Repeat("x", 20))
	inner := structOf(0, long.as("c"), signed(1).as("d"), long.as("e"))
	record := recordOf(t, object.Out, "", signed(1).as("a"), signed(2).as("b"), structOf(0, inner.as("inner"), tuple(long, signed(3)).as("t")).as("outer"))
	tree := `01:00:00.500000 cat/4121 kprobe:f
├─ a=1  b=2
└─ outer
   ├─ inner
   │  ├─ c="xxxxxxxxxxxxxxxxxxxx"  d=1
   │  └─ e="xxxxxxxxxxxxxxxxxxxx"
   └─ t=("xxxxxxxxxxxxxxxxxxxx", 3)
`
	same(t, printed(t, "text", Options{Width: 50}, record), tree)
	coloured := printed(t, "text", Options{Width: 50, Color: true}, record)
	if coloured == tree {
		t.Error("there is no colour")
	}
	same(t, regexp.MustCompile("\x1b\\[[0-9]+m").ReplaceAllString(coloured, ""), tree)
	same(t, printed(t, "text", Options{Width: 200}, record), printed(t, "text", Options{}, record))
}

func TestStatusGoesToStandardError(t *testing.T) {
	warning := recordOf(t, object.Warnf, "odd %d\n", signed(1))
	warning.Schema.Place.Source = "\t{warn()}"
	events := []event.Event{
		&event.Attached{Probes: 2},
		warning,
		recordOf(t, object.Errorf, "bad"),
		&event.Loss{Kind: string(object.RingFull), Count: 3, Text: "lost 3 events", Remedy: "print less"},
	}
	const always = "a.kt:2:3-9: ERROR: bad\nktrace: warning: lost 3 events\n    print less\n"
	var stderr bytes.Buffer
	same(t, printed(t, "text", Options{Stderr: &stderr}, events...), "")
	same(t, stderr.String(), "Attached 2 probes\na.kt:2:3-9: WARNING: odd 1\n\t{warn()}\n\t ~~~~~~\n"+always)

	stderr.Reset()
	printed(t, "text", Options{Stderr: &stderr, Quiet: true, NoWarnings: true}, events...)
	same(t, stderr.String(), always)

	same(t, printed(t, "json", Options{NoWarnings: true}, events...), `{"type": "errorf", "msg": "bad", "filename": "a.kt", "line": 2, "col": 3}
{"type": "lost_events", "data": {"events": 3}, "kind": "ring_full", "count": 3, "msg": "lost 3 events", "remedy": "print less"}
`)
}

func TestRecordsAllocateNothing(t *testing.T) {
	values := []datum{signed(-1), str("/etc/hostname\n"), tuple(unsigned(1), str("b"))}
	for _, format := range []string{"text", "json"} {
		sink, err := New(format, io.Discard, Options{})
		must(t, err)
		for _, action := range []object.Action{object.Printf, object.Print, object.Out} {
			record := recordOf(t, action, "%-8d %20s %s\n", values...)
			if n := testing.AllocsPerRun(5000, func() { must(t, sink.Write(record)) }); n > 0 {
				t.Errorf("%s as %s makes %v allocations", action, format, n)
			}
		}
	}
}

func BenchmarkRecord(b *testing.B) {
	open := []datum{signed(-100).as("dfd"), str("/etc/hostname").as("filename"), signed(524288).as("flags"), signed(0).as("mode")}
	for name, record := range map[string]*event.Record{
		"printf": recordOf(b, object.Printf, "%d %d %d\n", signed(4121), signed(1234567), signed(3)),
		"out":    recordOf(b, object.Out, "", open...),
	} {
		for _, format := range []string{"text", "json"} {
			b.Run(name+"/"+format, func(b *testing.B) {
				sink, err := New(format, io.Discard, Options{})
				must(b, err)
				for b.Loop() {
					if err := sink.Write(record); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
