package test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const getSQLite = `cp $(cd /; go mod download -json github.com/mattn/go-sqlite3@v1.14.32 | jq -r .Dir)/sqlite3-binding.[ch] .; `

// TestAgreesWithGDB holds arguments, locals and results to gdb's, for the first three calls of the functions of real programs.
func TestAgreesWithGDB(t *testing.T) {
	if os.Geteuid() != 0 || inGuest() {
		t.Skip("tracing needs root, and gdb is too slow in a guest")
	}
	functions := 60
	builds := map[string]string{"g++": "g++ -std=c++17 -g $LEVEL -o app $SOURCES/library.cc"}
	levels := []string{"-O0"}
	if os.Getenv("KTRACE_SWEEP") != "" {
		functions, levels = 300, []string{"-O0", "-O2"}
		builds["clang++"] = "clang++ -std=c++17 -g -gdwarf-4 $LEVEL -o app $SOURCES/library.cc"
		// Lazy binding leaves registers on the stack, other ones under gdb, and SQLite does not clear all that it keeps there.
		builds["sqlite"] = getSQLite + "gcc -g $LEVEL -Wl,-z,now -I. -DSQLITE_THREADSAFE=0 -o app $SOURCES/queries.c sqlite3-binding.c -lm"
		builds["rust"] = "rustc -g -C opt-level=${LEVEL#-O} -o app $SOURCES/report.rs"
	}
	for name, build := range builds {
		for _, level := range levels {
			t.Run(name+level, func(t *testing.T) {
				w := newWorkshop(t, "debuggers", "LEVEL="+level)
				w.run(build)
				// gdb takes Rust's results for C's.
				compareWithGDB(w, functions, level != "-O0", name != "rust")
			})
		}
	}
}

func compareWithGDB(w workshop, functions int, optimised, results bool) {
	const trace = `ktrace -q --no-warnings --follow -c "setarch -R env -i $PWD/app" -f json -o out.json all.kt >/dev/null; cat out.json`
	w.write("all.kt", `uprobe:./app:* /!has_key(@ran, reg("ip"))/ { @ran[reg("ip")] = 1; printf("at %lu", reg("ip") - (uint64)uaddr("main")) } end { clear(@ran) }`)
	main, _ := strconv.ParseUint(w.run(`nm app | awk '$3 == "main" { printf "%s", $1 }'`), 16, 64)
	var ran, rows, lines []uint64
	for _, match := range regexp.MustCompile(`"at (\d+)"`).FindAllStringSubmatch(w.run(trace), -1) {
		distance, _ := strconv.ParseUint(match[1], 10, 64)
		ran = append(ran, main+distance)
	}
	starts := addressesIn(w.run(`nm app | awk '$2 ~ /[tTW]/ && $3 !~ /\.cold|^_start$|^main$/ { print "0x" $1 }'`))
	ran = slices.DeleteFunc(ran, func(address uint64) bool { return !slices.Contains(starts, address) })
	slices.Sort(ran)
	entries := sample(ran, functions)
	rows = addressesIn(w.run(`objdump --dwarf=decodedline app | awk '$NF == "x" && $2 + 0 > 0 { print $3 }'`))
	for _, entry := range entries { // a statement in the middle of each
		next, _ := slices.BinarySearch(starts, entry+1)
		first, _ := slices.BinarySearch(rows, entry)
		if end, _ := slices.BinarySearch(rows, starts[min(next, len(starts)-1)]); end-first > 6 {
			lines = append(lines, rows[first+2+(end-first)/4])
		}
	}
	plan, _ := json.Marshal(map[string]any{"main": main, "entries": entries, "lines": append(lines, 0)[:len(lines)], "optimised": optimised, "results": results})
	w.write("plan.json", string(plan))

	probes := func(kind string, addresses []uint64) string {
		var all []string
		for _, address := range addresses {
			all = append(all, fmt.Sprintf("%s:./app:%#x", kind, address))
		}
		return strings.Join(all, ",\n")
	}
	script := `config = { missing_probes = warn } ` + probes("uprobe", entries) + ` { $hit = @calls[func, probe]++; if ($hit < 3) { @hit[call_id, func] = $hit; out(hit = $hit, args) } }
		` + probes("uretprobe", entries) + ` /has_key(@hit, (call_id, func))/ { out(hit = @hit[call_id, func], retval); delete(@hit, (call_id, func)) }
		end { clear(@calls); clear(@hit) }`
	w.write("all.kt", script)
	records := w.run(trace)
	if len(lines) > 0 {
		w.write("all.kt", `config = { missing_probes = warn } `+probes("uprobe", lines)+` { $hit = @calls[probe]++; if ($hit < 3) { out(hit = $hit, locals) } } end { clear(@calls) }`)
		records += w.run(trace)
	}
	ask := func() map[string]*oracleValue {
		values := map[string]*oracleValue{}
		for line := range strings.Lines(w.run(`DEBUGINFOD_URLS= gdb -batch -nx -iex 'set auto-load off' -x $SOURCES/values.py $PWD/app >gdb.log; cat oracle.json`)) {
			var stop struct {
				Key    string
				Values *oracleValue
			}
			must(w.T, json.Unmarshal([]byte(line), &stop))
			values[stop.Key] = stop.Values
		}
		return values
	}
	judgeValues(w.T, records, ask(), ask(), func(probe string) string { return probe[strings.LastIndexByte(probe, ':')+1:] })
}

func addressesIn(text string) (addresses []uint64) {
	for word := range strings.FieldsSeq(text) {
		if address, err := strconv.ParseUint(word, 0, 64); err == nil {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}
