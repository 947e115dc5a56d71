package unitindex

import (
	"bytes"

	"github.com/ktrace/ktrace/internal/binary/cursor"
)

// The forms that need more than their size, for 32-bit DWARF of a 64-bit file.
const (
	formBlock2, formBlock4, formString, formBlock, formBlock1 = 0x03, 0x04, 0x08, 0x09, 0x0a
	formSdata, formStrp, formUdata, formRefAddr, formRefUdata = 0x0d, 0x0e, 0x0f, 0x10, 0x15
	formExprloc, formStrx, formAddrx, formLineStrp            = 0x18, 0x1a, 0x1b, 0x1f
	formImplicitConst, formLoclistx, formRnglistx             = 0x21, 0x22, 0x23
	formStrx1, formStrx4                                      = 0x25, 0x28
)

// fixedSizes has, for each form that has one size, that plus 1.
var fixedSizes = [0x2d]uint8{
	0x01: 9, 0x05: 3, 0x06: 5, 0x07: 9, 0x0b: 2, 0x0c: 2, formStrp: 5, formRefAddr: 5, 0x11: 2, 0x12: 3, 0x13: 5, 0x14: 9, 0x17: 5, 0x19: 1,
	0x1e: 17, formLineStrp: 5, formImplicitConst: 1, formStrx1: 2, 0x26: 3, 0x27: 4, formStrx4: 5, 0x29: 2, 0x2a: 3, 0x2b: 4, 0x2c: 5,
}

func fixedSize(form uint64) (size int, fixed bool) {
	if form >= uint64(len(fixedSizes)) || fixedSizes[form] == 0 {
		return 0, false
	}
	return int(fixedSizes[form]) - 1, true
}

// isForeign reports whether a form points outside its unit and its file's strings.
func isForeign(form uint64) bool {
	const refSup4, strpSup, refSig8, refSup8, firstGNU = 0x1c, 0x1d, 0x20, 0x24, 0x1f00
	return form == formRefAddr || form == refSup4 || form == strpSup || form == refSig8 || form == refSup8 || form >= firstGNU
}

// A value is a number, or for formString where the text starts.
type value struct{ form, number uint64 }

func readValue(c *cursor.Cursor, form uint64) value {
	v := value{form: form}
	if size, fixed := fixedSize(form); fixed {
		v.number = c.Fixed(size)
		return v
	}
	switch form {
	case formUdata, formRefUdata, formStrx, formAddrx, formLoclistx, formRnglistx:
		v.number = c.Unsigned()
	case formSdata:
		c.Signed()
	case formString:
		v.number = uint64(c.At)
		c.Take(uint64(len(cString(c.Data, v.number))) + 1)
	case formBlock, formExprloc:
		c.Take(c.Unsigned())
	case formBlock1:
		c.Take(c.Fixed(1))
	case formBlock2:
		c.Take(c.Fixed(2))
	case formBlock4:
		c.Take(c.Fixed(4))
	default:
		c.Failed = true
	}
	return v
}

func cString(table []byte, offset uint64) []byte {
	text := table[min(offset, uint64(len(table))):]
	if end := bytes.IndexByte(text, 0); end >= 0 {
		return text[:end]
	}
	return text
}

// text returns the string that a value stands for, which was read from data.
func (s *scanner) text(v value, data []byte) []byte {
	switch {
	case v.form == formString:
		return cString(data, v.number)
	case v.form == formStrp:
		return cString(s.sections["str"], v.number)
	case v.form == formLineStrp:
		return cString(s.sections["line_str"], v.number)
	case v.form == formStrx || v.form >= formStrx1 && v.form <= formStrx4:
		offsets := cursor.Cursor{Data: s.sections["str_offsets"]}
		offsets.Take(s.stringsBase + 4*v.number)
		return cString(s.sections["str"], offsets.Fixed(4))
	}
	return nil
}
