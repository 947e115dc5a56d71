// Package linux knows what the kernel's values mean: the flags and commands of system calls,
// error codes, packets, and the pretty-printers of well-known structs.
package linux

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/wire"
)

// The meanings that a struct can have. Recordings keep these names.
const (
	knownFile     = "file"
	knownPath     = "path"
	knownDentry   = "dentry"
	knownFilename = "filename"
	KnownTask     = "task"
	KnownSocket   = "sock"
	KnownAddress  = "sockaddr"
	KnownInet6    = "in6_addr"
	// KnownRow is that of a struct which has a row.
	KnownRow = "row"
)

const (
	familyUnix  = 1
	familyInet  = 2
	familyInet6 = 10

	// LongestAddress is the size of struct sockaddr_storage.
	LongestAddress = 128
)

// Catalog has the styles and the pretty-printers of Linux.
type Catalog struct{}

// Style implements decode.Catalog.
func (Catalog) Style(name string) *decode.Style { return StyleNamed(name) }

// Printer implements decode.Catalog.
func (Catalog) Printer(name string, t *decode.Type) *decode.Printer {
	switch name {
	case "", KnownRow:
		return rowPrinter(t)
	case knownFile:
		return pathPrinter(t, "f_path.dentry", "f_path.mnt")
	case knownPath:
		return pathPrinter(t, "dentry", "mnt")
	case knownDentry:
		return dentryPrinter(t)
	case knownFilename:
		return printerOf(t, []string{"name"}, func(v decode.Value, parts []decode.Member, _ []byte) decode.Meaning {
			return decode.Meaning{Bytes: v.At(parts[0]).Bytes(), Path: true}
		})
	case KnownTask:
		return printerOf(t, []string{"comm", "pid"}, func(v decode.Value, parts []decode.Member, scratch []byte) (m decode.Meaning) {
			m.Data = strconv.AppendInt(append(append(scratch[:0], v.At(parts[0]).Bytes().Data...), '/'), v.At(parts[1]).Int(), 10)
			return m
		})
	case KnownSocket:
		return socketPrinter(t)
	case KnownInet6:
		return printerOf(t, nil, func(v decode.Value, _ []decode.Member, scratch []byte) (m decode.Meaning) {
			address, _ := netip.AddrFromSlice(v.Raw()) // one that was cut has no text
			m.Data, m.Complete = address.AppendTo(scratch[:0]), address.IsValid()
			return m
		})
	case KnownAddress:
		return addressPrinter(t)
	}
	return nil
}

// printerOf returns nil if the struct lacks one of the members that print needs.
func printerOf(t *decode.Type, paths []string, print func(v decode.Value, parts []decode.Member, scratch []byte) decode.Meaning) *decode.Printer {
	parts, found := findParts(t, paths...)
	if !found {
		return nil
	}
	return &decode.Printer{Print: func(v decode.Value, scratch []byte, _ decode.Namer) (decode.Meaning, bool) {
		if slices.ContainsFunc(parts, func(part decode.Member) bool { return !v.At(part).Present() }) {
			return decode.Meaning{}, false
		}
		meaning := print(v, parts, scratch)
		return meaning, len(meaning.Data) > 0
	}}
}

func pathPrinter(t *decode.Type, dentry, mount string) *decode.Printer {
	parts, found := findParts(t, dentry, mount)
	if !found {
		return nil
	}
	return &decode.Printer{
		Capture: wire.Op{Code: wire.OpPath, Offset: uint16(parts[0].Offset), Other: int32(parts[1].Offset)},
		Print: func(v decode.Value, _ []byte, _ decode.Namer) (decode.Meaning, bool) {
			if !v.At(parts[0]).Present() || !v.At(parts[1]).Present() {
				return decode.Meaning{}, false
			}
			return v.At(parts[0]).Captured(wire.OpPath)
		},
	}
}

func dentryPrinter(t *decode.Type) *decode.Printer {
	printer := &decode.Printer{ByAddress: wire.OpDentry, Print: func(v decode.Value, _ []byte, _ decode.Namer) (decode.Meaning, bool) { return v.CapturedByAddress() }}
	if inode, found := findPart(t, "d_inode"); found {
		printer.Remark = func(v decode.Value) string { return pick(v.At(inode).Uint(), "negative", "") }
	}
	return printer
}

func findParts(t *decode.Type, paths ...string) (parts []decode.Member, all bool) {
	for _, path := range paths {
		part, found := findPart(t, path)
		if !found {
			return nil, false
		}
		parts = append(parts, part)
	}
	return parts, true
}

func findPart(t *decode.Type, path string) (decode.Member, bool) {
	part := decode.Member{Type: t}
	for name := range strings.SplitSeq(path, ".") {
		members := part.Type.Members
		i := slices.IndexFunc(members, func(m decode.Member) bool { return m.Name == name })
		if i < 0 {
			return decode.Member{}, false
		}
		part = decode.Member{Name: name, Offset: part.Offset + members[i].Offset, Type: members[i].Type}
	}
	return part, true
}
