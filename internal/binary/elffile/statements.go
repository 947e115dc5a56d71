package elffile

import (
	"debug/dwarf"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

// Statements returns, in order, each address where a statement starts on a line
// of source. The file may be named by the end of its path, and column 0 is any.
func (f *File) Statements(file string, line, column int) (addresses []uint64, err error) {
	suffix := "/" + strings.TrimPrefix(filepath.Clean(file), "/")
	fits := func(row *dwarf.LineEntry) bool {
		return row.IsStmt && !row.EndSequence && row.Line == line && (column == 0 || row.Column == column) &&
			row.File != nil && strings.HasSuffix("/"+filepath.Clean(row.File.Name), suffix)
	}
	err = f.WithDWARF(func(d DWARF) error {
		for units := d.Data.Reader(); ; units.SkipChildren() {
			unit, err := units.Next()
			if unit == nil && err == nil {
				return nil
			}
			if err == nil {
				addresses, err = appendRows(addresses, d.Data, unit, fits)
			}
			if err != nil {
				return fmt.Errorf("its line table is damaged: %w", err)
			}
		}
	})
	slices.Sort(addresses)
	return addresses, err
}

func appendRows(addresses []uint64, data *dwarf.Data, unit *dwarf.Entry, fits func(*dwarf.LineEntry) bool) ([]uint64, error) {
	rows, err := data.LineReader(unit)
	if rows == nil {
		return addresses, err
	}
	for {
		var row dwarf.LineEntry
		if err := rows.Next(&row); errors.Is(err, io.EOF) {
			return addresses, nil
		} else if err != nil {
			return nil, err
		}
		if fits(&row) {
			addresses = append(addresses, row.Address)
		}
	}
}
