package render

import (
	"math/bits"
	"slices"
)

// Numbers are most of what is printed. These write their digits in place, where
// strconv builds them apart and copies them, which takes twice as long.

var powersOfTen = func() (powers [20]uint64) {
	powers[0] = 1
	for i := 1; i < len(powers); i++ {
		powers[i] = 10 * powers[i-1]
	}
	return powers
}()

// appendNumber appends n in decimal, as an int64 if signed.
func appendNumber(dst []byte, n uint64, signed bool) []byte {
	if signed && int64(n) < 0 {
		dst, n = append(dst, '-'), -n
	}
	if n < 10 {
		return append(dst, '0'+byte(n))
	}
	count := bits.Len64(n) * 1233 >> 12 // 1233/4096 is about log10(2)
	if n >= powersOfTen[count] {
		count++
	}
	dst = slices.Grow(dst, count)[:len(dst)+count]
	digits := dst[len(dst)-count:]
	for i := count; i >= 2; i -= 2 {
		pair := uint8(n % 100)
		n /= 100
		digits[i-2], digits[i-1] = '0'+pair/10, '0'+pair%10
	}
	if count%2 == 1 {
		digits[0] = '0' + byte(n)
	}
	return dst
}

func appendHex(dst []byte, n uint64) []byte {
	dst = append(dst, "0x"...)
	for shift := (bits.Len64(n|1) - 1) &^ 3; shift >= 0; shift -= 4 {
		dst = append(dst, hexDigits[n>>shift&15])
	}
	return dst
}
