package elffile

import (
	"debug/elf"
	"os"
	"slices"
	"testing"
)

// agreeAloneAndTogether compares the places in each function, and reports whether the units were parsed alone.
func agreeAloneAndTogether(t *testing.T, path string, step uint64) bool {
	t.Helper()
	alone, together := open(t, path, Options{}), open(t, path, Options{})
	check(t, together.WithDWARF(func(DWARF) error { return nil }))
	symbols, err := alone.Symbols()
	check(t, err)
	var inlined int
	for _, s := range symbols {
		for address := s.Start; address < s.Start+s.Size && s.Type == elf.STT_FUNC; address += step {
			got, err := alone.Places(address)
			check(t, err)
			want, err := together.Places(address)
			check(t, err)
			if !slices.Equal(got, want) {
				t.Fatalf("%#x is at %+v, want %+v", address, got, want)
			}
			inlined += max(len(got)-1, 0)
		}
	}
	if inlined == 0 {
		t.Error("no call is inlined")
	}
	return alone.dwarf.data == nil
}

func TestUnitsAloneGiveTheSamePlaces(t *testing.T) {
	const first = `echo 'static inline int twice(int n) { return 2 * n; } int first(int n) { return twice(n) + 1; }' >first.c; `
	for flags, wantAlone := range map[string]bool{"-gdwarf-4": true, "-gdwarf-5": true, "-gdwarf-5 -gdwarf64": true, "-g -flto": false} {
		t.Run(flags, func(t *testing.T) {
			if got := agreeAloneAndTogether(t, build(t, first+"gcc "+flags+` -O1 -o app first.c "$0"`), 1); got != wantAlone {
				t.Errorf("parsed alone: %v", got)
			}
		})
	}
	t.Run("the C library", func(t *testing.T) {
		path, err := os.Readlink(build(t, `ln -s "$(realpath "$(gcc -print-file-name=libc.so.6)")" app`))
		check(t, err)
		if !open(t, path, Options{}).HasDWARF() {
			t.Skip("its debug package is not installed")
		}
		agreeAloneAndTogether(t, path, 97)
	})
}
