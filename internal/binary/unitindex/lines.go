package unitindex

import (
	"path"

	"github.com/ktrace/ktrace/internal/binary/cursor"
)

// A sourceFile is a row of a line table's list of files, or of its list of folders.
type sourceFile struct {
	name   []byte
	folder uint64
}

// files runs a unit's line program, with only the file and is_stmt as its state.
func (s *scanner) files(root entry, add func(name []byte)) error {
	if root.lines.form == 0 {
		return nil
	}
	all := cursor.Cursor{Data: s.sections["line"]}
	all.Take(root.lines.number)
	c := cursor.Cursor{Data: all.Take(all.Fixed(4))}
	version := c.Fixed(2)
	if version >= 5 {
		c.Take(2) // the sizes of an address and a segment
	}
	header := cursor.Cursor{Data: c.Take(c.Fixed(4))}
	if header.Take(1); version >= 4 { // the least length of an instruction, and the most operations in one
		header.Take(1)
	}
	isStatement := header.Fixed(1) != 0
	header.Take(2) // line_base and line_range
	operands := header.Take(header.Fixed(1) - 1)

	var folders, files []sourceFile
	if version >= 5 {
		folders = s.readFileTable(&header)
		files = s.readFileTable(&header)
	} else {
		folders = readOldFileTable(&header, false)
		files = readOldFileTable(&header, true)
	}
	used := usedFiles(&c, len(files), operands, isStatement)
	if c.Failed || header.Failed {
		return errDamaged
	}
	for i, file := range files {
		if !used[i] {
			continue
		}
		name := string(file.name)
		// Folder 0 is the one that the compiler ran in.
		if file.folder > 0 && file.folder < uint64(len(folders)) && !path.IsAbs(name) {
			name = string(folders[file.folder].name) + "/" + name
		}
		add([]byte(path.Clean(name)))
	}
	return nil
}

func (s *scanner) readFileTable(c *cursor.Cursor) (files []sourceFile) {
	const contentPath, contentFolder = 1, 2
	formats := make([][2]uint64, c.Fixed(1))
	for i := range formats {
		formats[i] = [2]uint64{c.Unsigned(), c.Unsigned()}
	}
	for count := min(c.Unsigned(), uint64(len(c.Rest()))); count > 0; count-- {
		var file sourceFile
		for _, format := range formats {
			switch v := readValue(c, format[1]); format[0] {
			case contentPath:
				file.name = s.text(v, c.Data)
			case contentFolder:
				file.folder = v.number
			}
		}
		files = append(files, file)
	}
	return files
}

// readOldFileTable is for versions before 5, which count from 1.
func readOldFileTable(c *cursor.Cursor, hasNumbers bool) []sourceFile {
	for files := make([]sourceFile, 1); ; {
		file := sourceFile{name: cString(c.Data, readValue(c, formString).number)}
		if len(file.name) == 0 {
			return files
		}
		if hasNumbers {
			file.folder, _, _ = c.Unsigned(), c.Unsigned(), c.Unsigned()
		}
		files = append(files, file)
	}
}

// usedFiles takes the number of operands of each standard opcode.
func usedFiles(c *cursor.Cursor, count int, operands []byte, startsAsStatement bool) []bool {
	const extended, copyRow, advanceLine, setFile, negateStatement, fixedAdvance, endSequence = 0, 1, 3, 4, 6, 9, 1
	used := make([]bool, count)
	file, isStatement := uint64(1), startsAsStatement
	for !c.Done() {
		op := c.Data[c.At]
		c.At++
		switch {
		case int(op) > len(operands) || op == copyRow:
			if isStatement && file < uint64(count) {
				used[file] = true
			}
		case op == extended:
			if body := c.Take(c.Unsigned()); len(body) > 0 && body[0] == endSequence {
				file, isStatement = 1, startsAsStatement
			}
		case op == advanceLine:
			c.Signed()
		case op == setFile:
			file = c.Unsigned()
		case op == negateStatement:
			isStatement = !isStatement
		case op == fixedAdvance:
			c.Take(2)
		default:
			for range operands[op-1] {
				c.Unsigned()
			}
		}
	}
	return used
}
