package elffile

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

// Statement is where one starts, in the code and in the source.
type Statement struct {
	Address      uint64
	Line, Column int
	*SourceFile
}

// SourceFile is a file that a line table names.
type SourceFile struct {
	// Name is as in a Place. Path starts with the folder that the compiler ran in, and Short leaves that out.
	Name, Path, Short string
}

// Statements returns, in order, each address where a statement starts on a line
// of source. The file may be named by the end of its path, and column 0 is any.
func (f *File) Statements(file string, line, column int) (addresses []uint64, err error) {
	suffix := "/" + strings.TrimPrefix(filepath.Clean(file), "/")
	statements, err := f.StatementsWhere(func(s Statement) bool {
		return s.Line == line && (column == 0 || s.Column == column) && strings.HasSuffix("/"+s.Path, suffix)
	})
	for _, s := range statements {
		addresses = append(addresses, s.Address)
	}
	return addresses, err
}

// StatementsWhere returns those that fit, by address.
func (f *File) StatementsWhere(fits func(Statement) bool) (found []Statement, err error) {
	err = f.WithDWARF(func(d DWARF) error {
		for units := d.Data.Reader(); ; units.SkipChildren() {
			unit, err := units.Next()
			if unit == nil && err == nil {
				return nil
			}
			if err == nil {
				found, err = appendStatements(found, d.Data, unit, fits)
			}
			if err != nil {
				return fmt.Errorf("its line table is damaged: %w", err)
			}
		}
	})
	slices.SortStableFunc(found, func(a, b Statement) int { return cmp.Compare(a.Address, b.Address) })
	return found, err
}

func appendStatements(found []Statement, data *dwarf.Data, unit *dwarf.Entry, fits func(Statement) bool) ([]Statement, error) {
	rows, err := data.LineReader(unit)
	if rows == nil {
		return found, err
	}
	folder, _ := unit.Val(dwarf.AttrCompDir).(string)
	files := map[*dwarf.LineFile]*SourceFile{}
	var row dwarf.LineEntry
	for {
		if err := rows.Next(&row); errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		if !row.IsStmt || row.EndSequence || row.File == nil {
			continue
		}
		if files[row.File] == nil {
			files[row.File] = sourceFile(row.File.Name, filepath.Clean(folder))
		}
		if s := (Statement{row.Address, row.Line, row.Column, files[row.File]}); fits(s) {
			found = append(found, s)
		}
	}
}

func sourceFile(name, folder string) *SourceFile {
	path := filepath.Clean(name)
	if !filepath.IsAbs(path) && !strings.HasPrefix(path, folder+"/") {
		path = filepath.Join(folder, path)
	}
	return &SourceFile{Name: name, Path: path, Short: strings.TrimPrefix(path, folder+"/")}
}
