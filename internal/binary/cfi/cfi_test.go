package cfi

import (
	"debug/elf"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/internal/binary/cursor"
)

func ruleAt(rows []Row, rules []Rule, address uint64) Rule {
	i := sort.Search(len(rows), func(i int) bool { return rows[i].Address > address })
	if i == 0 {
		return Rule{}
	}
	return rules[rows[i-1].Rule]
}

// systemLibrary returns the path of one of gcc's libraries, and its .eh_frame.
func systemLibrary(t testing.TB, name string) (string, *Arch, Section) {
	output, err := exec.Command("gcc", "-print-file-name="+name).Output()
	if err != nil {
		t.Fatal(err)
	}
	path := strings.TrimSpace(string(output))
	file, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	section := file.Section(".eh_frame")
	data, err := section.Data()
	if err != nil {
		t.Fatal(err)
	}
	return path, ArchOf(file.Machine), Section{Data: data, Address: section.Addr}
}

func parse(arch *Arch, section Section) ([]Row, []Rule) {
	b := NewBuilder()
	b.AddSection(arch, section)
	return b.Finish()
}

func TestAgreesWithReadelf(t *testing.T) {
	bases := map[string]Base{"rsp": SP, "rbp": FP, "rbx": BX, "sp": SP, "x29": FP, "x19": BX}
	inRegister, frameEntry := regexp.MustCompile(` \(\w+\)`), regexp.MustCompile(`pc=\w+\.\.(\w+)`)
	for _, library := range []string{"libc.so.6", "libstdc++.so.6"} {
		path, arch, section := systemLibrary(t, library)
		rows, rules := parse(arch, section)
		listing, err := exec.Command("readelf", "--debug-dump=frames-interp,no-follow-links", path).Output()
		if err != nil {
			t.Fatal(err)
		}
		var columns []string
		var end uint64
		compared := 0
		for line := range strings.Lines(inRegister.ReplaceAllString(string(listing), "")) {
			fields := strings.Fields(line)
			if match := frameEntry.FindStringSubmatch(line); match != nil {
				end, _ = strconv.ParseUint(match[1], 16, 64)
			} else if slices.Contains(fields, "CIE") {
				end = 0
			} else if slices.Contains(fields, "LOC") {
				columns = fields
			}
			if len(fields) < 3 || len(fields[0]) != 16 {
				continue
			}
			address, _ := strconv.ParseUint(fields[0], 16, 64)
			name, offset, _ := strings.Cut(fields[1], "+")
			base, tracked := bases[name]
			if !tracked || address >= end {
				continue
			}
			rule := ruleAt(rows, rules, address)
			if rule.Kind == Outermost && fields[len(fields)-1] == "u" {
				continue
			}
			agrees := rule.Kind == Call && rule.CFA == Place{Base: base} && fmt.Sprint(rule.CFAOffset) == offset
			for i, column := range columns {
				place, kept := map[string]Place{"ra": rule.PC, "rbp": rule.FP, "x29": rule.FP, "rbx": rule.BX, "x19": rule.BX}[column]
				if saved, err := strconv.ParseInt(strings.TrimPrefix(fields[i], "c"), 10, 16); kept && err == nil {
					agrees = agrees && place == Saved(int16(saved))
				} else if kept && fields[i] == "u" && column != "ra" {
					agrees = agrees && place.Base == Same
				}
			}
			if compared++; !agrees {
				t.Fatalf("%s: got %+v, and readelf has %q under %q", path, rule, fields, columns)
			}
		}
		if compared < 10000 {
			t.Errorf("%s: only %d rows were compared", path, compared)
		}
	}
}

func TestDamageCostsOnlyItsOwnFunction(t *testing.T) {
	_, arch, whole := systemLibrary(t, "libgcc_s.so.1")
	wantRows, wantRules := parse(arch, whole)
	// The instructions of each function, which follow its length, its CIE, its range and an empty augmentation.
	var programs [][2]int
	for r := readerOf(whole.Data); !r.Done(); {
		start := r.At
		length := r.Fixed(4)
		if entry := r.Take(length); length > 13 && entry[0]|entry[1] != 0 {
			programs = append(programs, [2]int{start + 17, r.At})
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		program := rapid.SampledFrom(programs).Draw(t, "function")
		damaged := whole
		damaged.Data = slices.Clone(whole.Data)
		size := program[1] - program[0]
		copy(damaged.Data[program[0]:], rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "instructions"))
		header := reader{cursor.Cursor{Data: whole.Data, At: program[0] - 9}, whole.Address}
		start := header.pointer(0x1b)
		length := header.Fixed(4)

		rows, rules := parse(arch, damaged)
		for _, row := range wantRows {
			if got := ruleAt(rows, rules, row.Address); row.Address-start >= length && got != wantRules[row.Rule] {
				t.Fatalf("at %#x got %+v, want %+v", row.Address, got, wantRules[row.Rule])
			}
		}
	})
}

func FuzzSection(f *testing.F) {
	_, _, section := systemLibrary(f, "libgcc_s.so.1")
	f.Add(section.Data[:1024], false)
	f.Add(section.Data[:1024], true)
	f.Fuzz(func(t *testing.T, data []byte, isDebug bool) {
		rows, rules := parse(AMD64, Section{Data: data, Address: 0x1000, IsDebug: isDebug})
		for i, row := range rows {
			if int(row.Rule) >= len(rules) || i > 0 && row.Address <= rows[i-1].Address {
				t.Fatalf("row %d of %+v is out of order, or has no rule", i, rows)
			}
		}
	})
}
