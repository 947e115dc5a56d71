package render

import (
	"encoding/binary"
	"math/bits"
)

// Numbers are most of what is printed. These work out eight digits at once and
// write them in place, which is several times as fast as strconv.

var le = binary.LittleEndian

const asciiZeros = 0x3030303030303030

// eightDigits returns the digits of n, which is below 1e8, one a byte and the first lowest.
func eightDigits(n uint64) uint64 {
	// Each step halves every lane, dividing by multiplication.
	x := n/1e4 | n%1e4<<32
	high := x * 10486 >> 20 & 0x0000007f0000007f
	x = high | (x-100*high)<<16
	high = x * 103 >> 10 & 0x000f000f000f000f
	return high | (x-10*high)<<8
}

// appendFirst appends the first n bytes of a word.
func appendFirst(dst []byte, word uint64, n int) []byte {
	return le.AppendUint64(dst, word)[:len(dst)+n]
}

// appendNumber appends n in decimal, as an int64 if signed.
func appendNumber(dst []byte, n uint64, signed bool) []byte {
	if signed && int64(n) < 0 {
		dst, n = append(dst, '-'), -n
	}
	switch {
	case n < 10:
		return append(dst, '0'+byte(n))
	case n >= 1e8:
		return le.AppendUint64(appendNumber(dst, n/1e8, false), eightDigits(n%1e8)|asciiZeros)
	}
	digits := eightDigits(n)
	zeros := bits.TrailingZeros64(digits) / 8 & 7
	return appendFirst(dst, (digits|asciiZeros)>>(8*zeros), 8-zeros)
}

func appendHex(dst []byte, n uint64) []byte {
	dst = append(dst, "0x"...)
	for shift := (bits.Len64(n|1) - 1) &^ 3; shift >= 0; shift -= 4 {
		dst = append(dst, hexDigits[n>>shift&15])
	}
	return dst
}
