package symbol

import (
	"debug/elf"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// The first and the last byte of each function in the running kernel's vmlinux
// must get one of that function's names, from kallsyms alone and with the vmlinux.
func TestAgainstVmlinux(t *testing.T) {
	path := os.Getenv("KTRACE_VMLINUX")
	if path == "" {
		t.Skip("it takes a download of 1 GB: run make compare-vmlinux")
	}
	file, err := elf.Open(path)
	check(t, err)
	defer file.Close()
	symbols, err := file.Symbols()
	check(t, err)
	index := func(name string) int {
		return slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })
	}
	start, end := symbols[index("_stext")].Value, symbols[index("_etext")].Value
	namesAt := map[uint64][]string{}
	for _, s := range symbols {
		namesAt[s.Value] = append(namesAt[s.Value], s.Name)
	}

	bare, sized := NewKernel(Options{}), NewKernel(Options{})
	check(t, sized.UseVmlinux(path))
	defer sized.Close()
	running, _ := bare.Lookup("_stext")
	for title, k := range map[string]*Kernel{"kallsyms alone": bare, "with the vmlinux": sized} {
		var total, first, both int
		for _, s := range symbols {
			if elf.ST_TYPE(s.Info) != elf.STT_FUNC || s.Size == 0 || s.Value < start || s.Value >= end || strings.HasPrefix(s.Name, "__pfx_") {
				continue
			}
			nameAt := func(offset uint64) string {
				return show(k.AppendFrames(nil, s.Value-start+running+offset, Exact, proc.Now()))
			}
			total++
			if name := nameAt(0); !slices.Contains(namesAt[s.Value], name) {
				t.Errorf("%s: %s is named %q", title, s.Name, name)
			} else if first++; nameAt(s.Size-1) == name {
				both++
			} else {
				t.Logf("%s: the end of %s is named %q", title, s.Name, nameAt(s.Size-1))
			}
		}
		t.Logf("%s: of %d functions, %d match at their first byte, and %d at their last too", title, total, first, both)
		if both < total-total/1000 || total == 0 {
			t.Error("only labels in assembly should hide a function's end")
		}
	}
}
