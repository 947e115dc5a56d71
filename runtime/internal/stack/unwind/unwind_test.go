package unwind

import (
	"crypto/sha256"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/cctest"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/binary/cfi"
	"github.com/ktrace/ktrace/internal/binary/elffile"
)

func TestLayoutsAgreeWithC(t *testing.T) {
	values := cctest.Values{
		"KT_SP": uint64(cfi.SP), "KT_FP": uint64(cfi.FP), "KT_BX": uint64(cfi.BX), "KT_CFA": uint64(cfi.CFA), "KT_LOST": uint64(cfi.Lost), "KT_SAME": uint64(cfi.Same),
		"KT_NO_RULE": uint64(cfi.None), "KT_CALL": uint64(cfi.Call), "KT_OUTERMOST": uint64(cfi.Outermost), "KT_SIGNAL": uint64(cfi.Signal),
		"KT_CLONE": uint64(cfi.Clone), "KT_PREEMPTED": uint64(cfi.Preempted), "KT_SWITCHED": uint64(cfi.Switched),
		"KT_NOT_LOADED": notLoaded, "KT_NO_TABLE": noTable, "KT_FILE_BUCKETS": fileBuckets, "KT_FILE_WAYS": fileWays, "KT_TABLE_BITS": positionBits,
		"KT_TABLE_FIRST_PAGE": tableFirstPage, "KT_TABLE_PAGES": tablePages, "KT_TABLE_RULES": tableRules, "KT_TABLE_CODE_OFFSET": tableCodeOffset,
		"KT_TABLE_INTERPRETER": tableInterpreter, "KT_TABLE_HEADER": tableHeader, "KT_ROW_PAGE_BITS": pageBits, "KT_ROW_RULE_BITS": ruleBits,
		"KT_MAPPING_REPORT": typeMappingReport, "KT_STACK_COPY": typeStackCopy, "sizeof(struct kt_stack_copy) + KT_PIECE": uint64(smallestCopy),
	}
	cctest.Struct[cfi.Place](values, "kt_place", "base", "load", "offset")
	cctest.Struct[cfi.Rule](values, "kt_rule", "kind", "cfa_offset", "cfa", "sp", "pc", "fp", "bx")
	cctest.Struct[shared](values, "kt_unwind_shared", "files", "reported", "cookies", "copied", "copy_limit", "evictions", "known")
	cctest.Struct[mappingReport](values, "kt_mapping_report", "type", "pid", "time", "start", "end", "offset", "inode", "size", "device", "generation")
	cctest.Struct[stackCopy](values, "kt_stack_copy", "type", "pid", "time", "cookie", "file", "size", "pc", "known", "registers", "trampoline",
		"hijacked", "start", "limit", "exact", "at_entry", "guessed")
	values["KT_THREAD_REPORT"] = typeThreadReport
	cctest.Struct[threadReport](values, "kt_thread_report", "type", "pid", "tid", "limit", "time", "cookie", "runs", "thread_pointer", "mixed", "registers")
	cctest.Agree(t, values, "stack_task.h")
}

// numbered returns rules that can be told apart.
func numbered(count int) []cfi.Rule {
	rules := make([]cfi.Rule, count)
	for i := 1; i < count; i++ {
		rules[i] = cfi.AMD64.Frameless(int32(8 * i))
	}
	return rules
}

func TestTableFindsEachRow(t *testing.T) {
	rules := numbered(9)
	rapid.Check(t, func(t *rapid.T) {
		const span = 5 << pageBits
		segment := elffile.CodeSegment{
			Address: rapid.Uint64Range(0, span).Draw(t, "address"), Offset: rapid.Uint64Range(1, span).Draw(t, "offset"), Size: rapid.Uint64Range(1, span).Draw(t, "size"),
		}
		addresses := rapid.SliceOfDistinct(rapid.Uint64Range(0, 2*span), rapid.ID).Draw(t, "addresses")
		slices.Sort(addresses)
		var rows []cfi.Row
		for _, address := range addresses {
			rows = append(rows, cfi.Row{Address: address, Rule: rapid.Uint32Range(0, 8).Draw(t, "rule")})
		}
		built := tableOf(newTable(rows, rules, []elffile.CodeSegment{segment}).bytes())
		var current uint32
		for address := range uint64(3 * span) {
			if len(rows) > 0 && rows[0].Address == address {
				current, rows = rows[0].Rule, rows[1:]
			}
			var want cfi.Rule
			if address-segment.Address < segment.Size {
				want = rules[current]
			}
			if got := built.rule(address - segment.Address + segment.Offset); got != want {
				t.Fatalf("at %#x got %+v, want %+v", address, got, want)
			}
		}
	})
}

// However tables come and go, a file leads to its own or to none, and no word changes that a running probe may read.
func TestStoreEvictsSafely(t *testing.T) {
	const files = 40
	rules := numbered(files + 1)
	rapid.Check(t, func(t *rapid.T) {
		s := newStore(new(shared), make([]uint32, 1000), nil)
		seen := map[uint32]table{} // by position, since the last wait
		look := func() {
			for file := fileKey(1); file <= files; file++ {
				if position := s.position(file << positionBits); position != notLoaded {
					end := position + s.words[position+tableRules] + uint32(2*ruleWords)
					seen[position] = slices.Clone(s.words[position:end])
				}
			}
		}
		s.waitForProbes = func() error {
			clear(seen)
			look()
			return nil
		}
		for _, file := range rapid.SliceOfN(rapid.IntRange(1, files), 100, 100).Draw(t, "files") {
			key, digest := fileKey(file)<<positionBits, [sha256.Size]byte{byte(file)}
			if !s.share(key, digest) {
				own := newTable([]cfi.Row{{Rule: 1}}, []cfi.Rule{{}, rules[file]}, []elffile.CodeSegment{{Size: uint64(5*file) << pageBits}})
				if err := s.add(key, digest, own); err != nil {
					t.Fatal(err)
				}
			}
			for position, words := range seen {
				if !slices.Equal(words, s.words[position:][:len(words)]) {
					t.Fatalf("the table at %d was overwritten while a probe could read it", position)
				}
			}
			look()
			for other := 1; other <= files; other++ {
				if rule, loaded := s.rule(fileKey(other)<<positionBits, 7); loaded && rule != rules[other] || !loaded && other == file {
					t.Fatalf("file %d has %+v, loaded %v", other, rule, loaded)
				}
			}
		}
	})
}

func TestOnlyKeptCookiesOutliveAPrune(t *testing.T) {
	var u Unwinder
	for cookie := range uint64(4) {
		u.cookies.expect(cookie)
	}
	for cookie, time := range []uint64{10, 10, 30} {
		u.cookies.finish(uint64(cookie), Rest{End: object.EndOutermost}, time)
	}
	u.Keep(1)
	u.Prune(20)
	for cookie, want := range []bool{false, true, true, true} {
		if got := u.cookies.find(uint64(cookie)) != nil; got != want {
			t.Errorf("cookie %d is still there: %v", cookie, got)
		}
	}
}
