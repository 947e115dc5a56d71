package binary

import (
	"debug/dwarf"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/probe"
)

// Statements returns where a line of source starts in each function that has code for it.
func (f *File) Statements(line probe.SourceLine) (addresses []uint64, err error) {
	defer guard("line table", &err)
	source, err := f.DWARF()
	if err != nil {
		return nil, err
	}
	data := source.Data
	for units := data.Reader(); ; units.SkipChildren() {
		unit, err := units.Next()
		if unit == nil && err == nil {
			break
		}
		if err == nil {
			addresses, err = appendStatements(addresses, data, unit, line)
		}
		if err != nil {
			return nil, fmt.Errorf("its line table is damaged: %w", err)
		}
	}
	slices.Sort(addresses)
	return slices.CompactFunc(addresses, func(a, b uint64) bool {
		first, _ := f.FunctionAt(a)
		second, _ := f.FunctionAt(b)
		return first == second
	}), nil
}

func appendStatements(addresses []uint64, data *dwarf.Data, unit *dwarf.Entry, line probe.SourceLine) ([]uint64, error) {
	rows, err := data.LineReader(unit)
	if rows == nil {
		return addresses, err
	}
	suffix := "/" + strings.TrimPrefix(filepath.Clean(line.File), "/")
	for {
		var row dwarf.LineEntry
		if err := rows.Next(&row); errors.Is(err, io.EOF) {
			return addresses, nil
		} else if err != nil {
			return nil, err
		}
		if row.IsStmt && !row.EndSequence && row.Line == line.Line && (line.Column == 0 || row.Column == line.Column) &&
			row.File != nil && strings.HasSuffix("/"+filepath.Clean(row.File.Name), suffix) {
			addresses = append(addresses, row.Address)
		}
	}
}
