package syntax

import (
	"errors"
	"math/bits"
	"strconv"
	"strings"
	"time"
)

var durations = []struct {
	suffix string
	unit   time.Duration
}{
	{"ns", time.Nanosecond}, {"us", time.Microsecond}, {"ms", time.Millisecond},
	{"s", time.Second}, {"m", time.Minute}, {"h", time.Hour}, {"d", 24 * time.Hour},
}

// IntValue reads an integer literal: decimal, octal, hexadecimal, scientific or a duration.
func IntValue(text string) (uint64, error) {
	digits := strings.TrimRight(strings.ReplaceAll(text, "_", ""), "uUlL")
	base, scale, exponent := 10, uint64(1), uint64(0)
	if len(digits) > 2 && strings.EqualFold(digits[:2], "0x") {
		digits, base = digits[2:], 16
	} else {
		for _, duration := range durations {
			if number, ok := strings.CutSuffix(digits, duration.suffix); ok {
				digits, scale = number, uint64(duration.unit)
				break
			}
		}
		if mantissa, power, ok := strings.Cut(strings.ToLower(digits), "e"); ok {
			var err error
			if exponent, err = strconv.ParseUint(power, 10, 8); err != nil {
				return 0, errors.New("its exponent is not a small whole number")
			}
			digits = mantissa
		} else if len(digits) > 1 && digits[0] == '0' {
			base = 8
		}
	}
	value, err := strconv.ParseUint(digits, base, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return 0, errors.New("it is not a number in base " + strconv.Itoa(base))
	}
	overflow, value := bits.Mul64(value, scale)
	for ; exponent > 0 && overflow == 0; exponent-- {
		overflow, value = bits.Mul64(value, 10)
	}
	if err != nil || overflow != 0 {
		return 0, errors.New("it does not fit in 64 bits")
	}
	return value, nil
}

func intValue(token Token) uint64 {
	value, err := IntValue(token.Value)
	if err != nil {
		fail(SpanOf(token), "", "bad integer %s: %v", describe(token), err)
	}
	return value
}

var escapes = map[byte]byte{
	'n': '\n', 't': '\t', 'r': '\r', 'a': '\a', 'b': '\b', 'f': '\f', 'v': '\v', 'e': 0x1b, '\\': '\\', '"': '"', '\'': '\'',
}

func stringValue(token Token) string {
	var value []byte
	for text := token.Value[1 : len(token.Value)-1]; text != ""; {
		if text[0] != '\\' {
			value, text = append(value, text[0]), text[1:]
			continue
		}
		if plain, known := escapes[text[1]]; known {
			value, text = append(value, plain), text[2:]
			continue
		}
		code, base, alphabet, most := text[1:], 8, "01234567", 3
		if text[1] == 'x' {
			code, base, alphabet, most = text[2:], 16, "0123456789abcdefABCDEF", 2
		}
		length := min(len(code)-len(strings.TrimLeft(code, alphabet)), most)
		number, err := strconv.ParseUint(code[:length], base, 8)
		if err != nil {
			fail(SpanOf(token), `the escapes are \n \t \r \\ \" \0nn and \xnn`, "bad escape %q in this string", text[:2])
		}
		value, text = append(value, byte(number)), code[length:]
	}
	return string(value)
}
