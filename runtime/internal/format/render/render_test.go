package render

import (
	"encoding/json"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"
)

var awkwardText = rapid.Map(
	rapid.SliceOf(rapid.OneOf(
		rapid.SampledFrom([]string{`\`, "x", "5c", "F", `"`, "\n", "\x00", "\x1b", "\x7f", "\xc2", "\x9b", "\xff", "\u2028", "\u202e", "\ufffd"}),
		rapid.String(),
	)),
	func(pieces []string) string { return strings.Join(pieces, "") },
)

func checkInert(t *rapid.T, shown string) {
	if !utf8.ValidString(shown) || strings.ContainsFunc(shown, func(r rune) bool { return isActive(r) && r != '\t' }) {
		t.Fatalf("%q can drive a terminal", shown)
	}
}

func TestQuotedTextIsInertAndRecoverable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := awkwardText.Draw(t, "text")
		checkInert(t, string(AppendEscaped(nil, text)))
		quoted := string(appendQuoted(nil, text))
		checkInert(t, quoted)
		if back, err := strconv.Unquote(quoted); err != nil || back != text {
			t.Fatalf("%s reads back as %q (%v)", quoted, back, err)
		}
	})
}

func TestJSONTextIsInertAndRecoverable(t *testing.T) {
	escape := regexp.MustCompile(`\\x[[:xdigit:]]{2}`)
	rapid.Check(t, func(t *rapid.T) {
		text := awkwardText.Draw(t, "text")
		for _, encoded := range [][]byte{AppendJSONString(nil, text), AppendJSONText(nil, appendUnicode(nil, text))} {
			checkInert(t, string(encoded))
			var parsed string
			if err := json.Unmarshal(encoded, &parsed); err != nil {
				t.Fatalf("%s: %v", encoded, err)
			}
			back := escape.ReplaceAllStringFunc(parsed, func(s string) string {
				b, _ := strconv.ParseUint(s[2:], 16, 8)
				return string([]byte{byte(b)})
			})
			if back != text {
				t.Fatalf("%s reads back as %q", encoded, back)
			}
		}
	})
}

func TestStrftime(t *testing.T) {
	// But for %f, these are from date(1).
	moment := time.Date(2027, time.January, 3, 7, 4, 9, 12_345_678, time.FixedZone("CET", 3600))
	for format, want := range map[string]string{
		"%H:%M:%S.%f":       "07:04:09.012345",
		"%c":                "Sun Jan  3 07:04:09 2027",
		"%F %D %r %Z %z":    "2027-01-03 01/03/27 07:04:09 AM CET +0100",
		"%G-%V %g %U %W %j": "2026-53 26 01 00 003",
		"%u %w %C %l|%k %s": "7 0 20  7| 7 1798956249",
		"%-d %_m %^a %5Y":   "3  1 SUN 02027",
		"%A %B %P %% %Q %":  "Sunday January am % %Q %",
	} {
		if got := string(appendStrftime(nil, format, moment)); got != want {
			t.Errorf("%q gives %q, want %q", format, got, want)
		}
	}
}

func TestEveryLaneOfEightDigits(t *testing.T) {
	for n := range uint64(1e4) {
		if got, want := string(appendNumber(nil, n*10001, false)), strconv.FormatUint(n*10001, 10); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}

func TestEveryByteAtEveryPlace(t *testing.T) {
	for place := range 20 {
		for b := range 256 {
			text, want := []byte(strings.Repeat("~ ", 10)), 20
			if text[place] = byte(b); !ordinary[b] {
				want = place
			}
			if got := ordinaryPrefix(text); got != want {
				t.Fatalf("%q has %d ordinary bytes, want %d", text, got, want)
			}
		}
	}
}

func TestNumbersAgreeWithStrconv(t *testing.T) {
	nearPower := rapid.Custom(func(t *rapid.T) uint64 {
		return uint64(math.Pow10(rapid.IntRange(0, 19).Draw(t, "power"))) - rapid.Uint64Range(0, 1).Draw(t, "less")
	})
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.OneOf(rapid.Uint64(), nearPower).Draw(t, "n")
		got := string(appendHex(appendNumber(appendNumber(nil, n, false), n, true), n))
		if want := strconv.FormatUint(n, 10) + strconv.FormatInt(int64(n), 10) + "0x" + strconv.FormatUint(n, 16); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}
