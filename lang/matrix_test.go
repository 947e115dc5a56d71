package lang_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/lang"
)

var everyValue = []string{
	`1`, `-1`, `pid`, `nsecs`, `true`, `pid > 1`, `"a"`, `comm`, `str(nsecs)`, `curtask.comm`, `buf(curtask, 4)`, `buf(curtask, pid)`,
	`curtask`, `curtask.se`, `curtask.fs.root`, `(void *)1`, `(int8 **)nsecs`, `pton("::1")`, `curtask.signal.rlim`, `curtask.in_execve`,
	`(1, "a")`, `(comm, str(nsecs))`, `(a = pid, b = (kstack(2),))`, `()`, `kstack`, `ustack(3)`, `ksym(1)`, `usym(1)`, `ntop(pid)`,
	`macaddr(curtask)`, `strftime("%H", nsecs)`, `username`, `cgroup_path(1)`, `PIDTYPE_PGID`, `probe`, `strerror(pid)`,
	`getopt("text", "a")`, `{ $inner = comm; $inner }`, `pid ? comm : "none"`, `count()`, `print(1)`, `exit()`, `typeinfo(1)`,
}

// In a use, V stands for a value and @m for a map of its own.
var everyUse = []string{
	`V`, `_ = V`, `$v = V; print($v)`, `$v = V; $v = V; out($v, (V, 1))`, `print(V)`, `out(V)`, `printf("%s", V)`, `printf("%d", V)`, `printf("%r", V)`,
	`@m = V; print(@m); $v = @m`, `@m[V] = count(); delete(@m, V)`, `@m[V, 1] = V; for ($kv : @m) { print($kv) } clear(@m)`, `@m += V`, `@m = hist(V)`,
	`@m[1] = V; let $v; _ = find(@m, 1, $v)`, `print((V) == (V))`, `print((V) + 1)`, `print(-(V))`, `print(!(V))`, `print(pid ? (V) : (V))`, `print((V) ?: (V))`,
	`print(*(V))`, `print((V)[1])`, `print((V)[pid])`, `print((V).0)`, `$v = V; $p = &$v; print(*$p)`, `$v = V; $v++`, `print(sizeof(V))`, `let $v: typeof(V); print($v)`,
	`print((int64)(V))`, `print((int8[])(V))`, `print((string[4])(V))`, `print((int32 *)(V))`, `if (V) { print(1) }`, `for ($i : 0..(V)) { }`, `for ($i : 0..2) { print(V) }`,
	`print(str(V))`, `print(str(V, pid))`, `print(buf(V))`, `print(strlen(V))`, `print(strstr(V, V))`, `print(strncmp(V, "a", pid))`, `print(memcmp(V, V, 2))`,
	`print(len(V))`, `print(ntop(V))`, `print(bswap(V))`, `print(path(V))`, `join(V)`, `print(macaddr(V))`, `print(comm(V))`, `print(pid(V))`,
}

// Whatever the checker accepts must pass clang and the verifier. A seeded sample goes that far, or with -all every one.
func TestEveryValueInEveryUse(t *testing.T) {
	const sample, perScript = 150, 50
	var accepted []string
	for _, use := range everyUse {
		for _, value := range everyValue {
			statements := strings.NewReplacer("V", value, "@m", fmt.Sprint("@m", len(accepted))).Replace(use)
			block := "begin { " + statements + " }\n"
			if got := messages(t, lang.Script{Name: "use", Text: block}); len(got) == 0 || got[0].Warning {
				accepted = append(accepted, block)
			}
		}
	}
	rand.New(rand.NewPCG(*seed, 0)).Shuffle(len(accepted), func(i, j int) { accepted[i], accepted[j] = accepted[j], accepted[i] })
	if !*all {
		accepted = accepted[:sample]
	}
	for blocks := range slices.Chunk(accepted, perScript) {
		t.Run("", func(t *testing.T) {
			script := lang.Script{Name: "uses", Text: "config = { max_map_keys = 16 }\n" + strings.Join(blocks, "")}
			if os.Geteuid() == 0 {
				load(t, script)
			} else {
				compile(t, script)
			}
		})
	}
}
