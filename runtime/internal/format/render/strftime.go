package render

import (
	"strconv"
	"strings"
	"time"
)

// shorthands holds the conversions that stand for several others, in the C locale.
var shorthands = map[byte]string{
	'c': "%a %b %e %H:%M:%S %Y", 'D': "%m/%d/%y", 'F': "%Y-%m-%d", 'r': "%I:%M:%S %p", 'R': "%H:%M",
	'T': "%H:%M:%S", 'x': "%m/%d/%y", 'X': "%H:%M:%S", 'n': "\n", 't': "\t",
}

// layouts holds the conversions that give words, as layouts of package time.
var layouts = map[byte]string{'a': "Mon", 'A': "Monday", 'b': "Jan", 'h': "Jan", 'B': "January", 'p': "PM", 'P': "pm", 'Z': "MST", 'z': "-0700"}

// appendStrftime formats as glibc's strftime does in the C locale, with %f for microseconds.
func appendStrftime(dst []byte, format string, t time.Time) []byte {
	for {
		literal, spec, found := strings.Cut(format, "%")
		if dst = append(dst, literal...); !found {
			return dst
		}
		rest := strings.TrimLeft(spec, "_-0^#")
		flags := spec[:len(spec)-len(rest)]
		width, rest := cutNumber(rest)
		if rest = strings.TrimLeft(rest, "EO"); rest == "" {
			return append(append(dst, '%'), spec...)
		}
		verb, start, padding := rest[0], len(dst), byte(' ')
		format = rest[1:]

		if n, digits, pad := timeNumber(verb, t); digits > 0 {
			dst, padding = strconv.AppendInt(dst, n, 10), pad
			if !strings.Contains(flags, "-") {
				width = max(width, digits)
			}
		} else if shorthand, ok := shorthands[verb]; ok {
			dst = appendStrftime(dst, shorthand, t)
		} else if layout, ok := layouts[verb]; ok {
			dst = t.AppendFormat(dst, layout)
		} else if dst = append(dst, '%'); verb != '%' {
			dst = append(dst, spec[:len(spec)-len(format)]...)
			continue
		}
		if strings.ContainsAny(flags, "^#") {
			upper(dst[start:])
		}
		if strings.ContainsAny(flags, "_-") {
			padding = ' '
		} else if strings.Contains(flags, "0") {
			padding = '0'
		}
		dst = insertRepeated(dst, start, padding, width-(len(dst)-start))
	}
}

// timeNumber returns the value of a numeric conversion and how it is padded. For any other, digits is 0.
func timeNumber(verb byte, t time.Time) (value int64, digits int, padding byte) {
	n, digits, padding := 0, 2, byte('0')
	switch verb {
	case 'e', 'k', 'l':
		padding = ' '
	case 'u', 'w', 'Y', 'G':
		digits = 1
	}
	switch verb {
	case 'H', 'k':
		n = t.Hour()
	case 'M':
		n = t.Minute()
	case 'S':
		n = t.Second()
	case 'f':
		n, digits = t.Nanosecond()/1000, 6
	case 'I', 'l':
		n = (t.Hour()+11)%12 + 1
	case 'd', 'e':
		n = t.Day()
	case 'm':
		n = int(t.Month())
	case 'Y':
		n = t.Year()
	case 'y':
		n = t.Year() % 100
	case 'C':
		n = t.Year() / 100
	case 'j':
		n, digits = t.YearDay(), 3
	case 's':
		return t.Unix(), 1, ' '
	case 'w':
		n = int(t.Weekday())
	case 'u':
		n = (int(t.Weekday())+6)%7 + 1
	case 'U':
		n = (t.YearDay() + 6 - int(t.Weekday())) / 7
	case 'W':
		n = (t.YearDay() + 6 - (int(t.Weekday())+6)%7) / 7
	case 'V':
		_, n = t.ISOWeek()
	case 'G':
		n, _ = t.ISOWeek()
	case 'g':
		n, _ = t.ISOWeek()
		n %= 100
	default:
		digits = 0
	}
	return int64(n), digits, padding
}
