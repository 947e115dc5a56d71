package utypes

import (
	"debug/elf"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"
)

const layouts = `
#include <stddef.h>
typedef struct node { char tag; struct node *next; unsigned low : 3, high : 9; short row[2][3]; union { int i; long l; }; enum sign { MINUS = -1 } sign; } node_t;
struct __attribute__((packed)) tight { char c; long l; };
node_t node; struct tight tight;
int printf(const char *, ...);
#define SHOW(type, member) printf(#type "." #member " %zu %zu\n", offsetof(struct type, member), sizeof(type.member))
int main(void) { SHOW(node, next); SHOW(node, row); SHOW(node, sign); SHOW(tight, l); return 0; }
`

// TestLayoutsAreTheCompilers holds the types to what the program itself prints of them.
func TestLayoutsAreTheCompilers(t *testing.T) {
	for _, compiler := range []string{"gcc -gdwarf-2", "gcc -gdwarf-5", "clang -gdwarf-4"} {
		t.Run(compiler, func(t *testing.T) {
			dir := t.TempDir()
			build := exec.Command("sh", "-ec", compiler+" -x c - -o app && ./app")
			build.Dir, build.Stdin = dir, strings.NewReader(layouts)
			printed, err := build.Output()
			if err != nil {
				t.Fatal(err)
			}
			file := must(elf.Open(dir + "/app"))
			defer file.Close()
			program := New(Source{Data: must(file.DWARF())})

			members := map[string]btf.Member{}
			for _, name := range []string{"node", "tight"} {
				for _, member := range must(program.Type("struct", name)).(*btf.Struct).Members {
					members[name+"."+member.Name] = member
				}
			}
			for line := range strings.Lines(string(printed)) {
				name := strings.Fields(line)[0]
				if got := fmt.Sprintln(name, members[name].Offset.Bytes(), must(btf.Sizeof(members[name].Type))); got != line {
					t.Errorf("got %q, want %q", got, line)
				}
			}
			if high := members["node.high"]; high.Offset != 16*8+3 || high.BitfieldSize != 9 {
				t.Errorf("high has %d bits at bit %d", high.BitfieldSize, high.Offset)
			}
			if sign := members["node.sign"].Type.(*btf.Enum); !sign.Signed || int64(sign.Values[0].Value) != -1 {
				t.Errorf("sign is %+v", *sign)
			}
			if members["node.next"].Type.(*btf.Pointer).Target != btf.UnderlyingType(must(program.Type("typedef", "node_t"))) {
				t.Error("next does not lead back to its struct")
			}
			if _, err := program.Type("struct", "absent"); !errors.Is(err, btf.ErrNotFound) {
				t.Errorf("an absent type gave %v", err)
			}
		})
	}
}
