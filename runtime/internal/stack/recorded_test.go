package stack

import (
	"compress/gzip"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
)

type hexNumber uint64

func (n *hexNumber) UnmarshalText(text []byte) error {
	value, err := strconv.ParseUint(string(text), 16, 64)
	*n = hexNumber(value)
	return err
}

// sample is one interrupt on a real CPU.
type sample struct {
	IP             hexNumber
	Kstack, Ustack []hexNumber
	LBR            [][3]hexNumber
}

func (s *sample) records() (records []record) {
	for _, entry := range s.LBR {
		records = append(records, record{uint64(entry[0]), uint64(entry[1]), uint64(entry[2])})
	}
	return records
}

func readSamples(t *testing.T, name string) (samples []sample) {
	file := must(os.Open(filepath.Join(os.Getenv("KTRACE_LBR_DATA"), name+".jsonl.gz")))(t)
	defer file.Close()
	for decoder := json.NewDecoder(must(gzip.NewReader(file))(t)); decoder.More(); {
		samples = append(samples, sample{})
		check(t, decoder.Decode(&samples[len(samples)-1]))
	}
	return samples
}

// listing stands for a recorded program, of which only the sampled instructions are known.
type listing map[uint64]instruction

type instruction struct {
	kind, function string
	length         uint64
}

func readListing(t *testing.T, name string) listing {
	code := listing{}
	for line := range strings.Lines(string(must(os.ReadFile(filepath.Join(os.Getenv("KTRACE_LBR_DATA"), name+".insns.tsv")))(t))) {
		fields := strings.Split(line, "\t")
		if address, err := strconv.ParseUint(fields[0], 16, 64); err == nil {
			code[address] = instruction{fields[1], fields[3], must(strconv.ParseUint(fields[2], 10, 8))(t)}
		}
	}
	return code
}

func (l listing) MayBeCode(address uint64) bool { return l[address].kind != "" }

func (l listing) Call(from, _ uint64) (uint64, bool, bool) {
	return from + l[from].length, l[from].function == "_start", strings.HasSuffix(l[from].kind, "call")
}

func (l listing) Leads(callee, inner uint64) bool {
	from, to := l[callee].function, l[inner].function
	return from == to || from == ".plt" || from == "__cabs" && to == "__hypot"
}

// The recordings are published by perfparser, AutoFDO and perf_data_converter. They are not part of ktrace.
func TestRecordedCPUs(t *testing.T) {
	if os.Getenv("KTRACE_LBR_DATA") == "" {
		t.Skip("KTRACE_LBR_DATA does not name a folder of recordings from real CPUs")
	}
	needRoot(t)
	spec := compileRig(t, true)
	t.Run("call stacks", func(t *testing.T) { testCallStacks(t, loadModelRig(t, spec, "open_calls", object.LBRCallStack)) })
	replay := loadModelRig(t, spec, "open_calls", object.LBRReplay)
	t.Run("skylake", func(t *testing.T) { testReplay(t, replay, "skylake-any", 14019, []int{1961, 1659, 115}) })
	t.Run("westmere", func(t *testing.T) { testReplay(t, replay, "westmere-any", 5517, []int{6145, 2197, 0}) })
	t.Run("frame pointers", func(t *testing.T) { testAgainstFramePointers(t, replay) })
	t.Run("amd", func(t *testing.T) { testAMDFlags(t, loadModelRig(t, spec, "branches", object.LBRKernel)) })
}

func (r *rig) feed(t *testing.T, records []record) capture {
	r.model.read(records)
	r.storeModel(t)
	r.run(t)
	return r.result(t)
}

func testCallStacks(t *testing.T, r *rig) {
	type counts struct{ calls, whole, fromKernel, staleTails int }
	var got counts
	code := readListing(t, "coffeelake-callstack")
	for _, s := range readSamples(t, "coffeelake-callstack") {
		calls, _ := r.feed(t, s.records()).blob.split(object.UserStackHeader)
		if len(s.LBR) == 0 {
			got.calls += len(calls)
			continue
		}
		if r.model.Entries[len(s.LBR)].From != 0 {
			got.staleTails++
		}
		walked := []uint64{uint64(s.IP)}
		if int64(s.IP) < 0 {
			walked[0] = uint64(s.Ustack[0])
			got.fromKernel++
		}
		for _, address := range s.Ustack[1:] {
			walked = append(walked, uint64(address))
		}
		joined := splice(code, calls, walked, false)
		got.calls += len(joined.addresses) - 1
		if joined.source == event.SourceLBR && !joined.truncated && len(calls) == len(s.LBR) {
			got.whole++
		}
	}
	if want := (counts{calls: 69, whole: 21, fromKernel: 4, staleTails: 12}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

const (
	flagsCall   = 4 << 20
	flagsReturn = 6 << 20
)

func testReplay(t *testing.T, r *rig, name string, wantPairs int, wantOpen []int) {
	code := readListing(t, name)
	pairs, open := 0, make([]int, len(wantOpen))
	for _, s := range readSamples(t, name) {
		var filtered []record
		inside, returns := true, 0
		for _, taken := range s.records() {
			inside = inside && code.MayBeCode(taken.From) && code.MayBeCode(taken.To)
			switch code[taken.From].kind {
			case "call", "ind_call":
				filtered = append(filtered, record{taken.From, taken.To, taken.Flags | flagsCall})
			case "ret":
				filtered = append(filtered, record{taken.From, taken.To, taken.Flags | flagsReturn})
				returns++
			}
		}
		if !inside {
			continue
		}
		got := r.feed(t, filtered)
		kept, closed := got.blob.info().Branches(), returns-got.openReturns
		if kept+closed+returns != len(filtered) {
			t.Fatalf("the replay of %x ended early", filtered)
		}
		pairs += closed
		open[kept]++
	}
	if pairs != wantPairs || !slices.Equal(open, wantOpen) {
		t.Errorf("got %d pairs and samples by open calls %v, want %d and %v", pairs, open, wantPairs, wantOpen)
	}
}

// There is no listing here, so calls and returns are told by the return addresses in the other samples' stacks.
func testAgainstFramePointers(t *testing.T, r *rig) {
	const callLength, userHalf = 5, 1<<47 - 1 // the shipped code replays user addresses only
	withCalls, agreeing := 0, 0
	for _, name := range []string{"sandybridge-fp-any-3.4", "sandybridge-fp-any-3.8"} {
		samples := readSamples(t, name)
		seen := map[uint64]int{}
		returnsOf := func(s sample) (list []uint64) {
			for _, address := range s.Kstack[min(1, len(s.Kstack)):] {
				list = append(list, uint64(address)&userHalf)
			}
			return list
		}
		count := func(s sample, change int) {
			for _, address := range returnsOf(s) {
				seen[address] += change
			}
		}
		for _, s := range samples {
			count(s, 1)
		}
		for _, s := range samples {
			if int64(s.IP) >= 0 {
				continue
			}
			count(s, -1)
			var labelled []record
			for _, taken := range s.records() {
				if from, to := taken.From&userHalf, taken.To&userHalf; seen[from+callLength] > 0 {
					labelled = append(labelled, record{from, to, flagsCall})
				} else if seen[to] > 0 {
					labelled = append(labelled, record{from, to, flagsReturn})
				}
			}
			count(s, 1)
			calls, _ := r.feed(t, labelled).blob.split(object.UserStackHeader)
			var open []uint64
			for _, call := range calls {
				open = append(open, call.from+callLength)
			}
			if len(open) > 0 {
				if withCalls++; isSubsequence(open, returnsOf(s)) {
					agreeing++
				}
			}
		}
	}
	t.Logf("in %d of %d samples the open calls are in the stack by frame pointers", agreeing, withCalls)
	if withCalls < 450 || agreeing*497 < 425*withCalls {
		t.Error("want at least the rate of 425 in 497")
	}
}

func testAMDFlags(t *testing.T, r *rig) {
	const wrongPath, speculation = 1 << 24, 3 << 24
	r.model.Depth = 16
	kept, keptIfWrong := 0, 0
	for _, s := range readSamples(t, "amd-any") {
		records := s.records()
		kept += r.feed(t, records).blob.info().Branches()
		records[3].Flags = records[3].Flags&^speculation | wrongPath
		keptIfWrong += r.feed(t, records).blob.info().Branches()
	}
	if kept != 128 || keptIfWrong != 120 {
		t.Errorf("kept %d branches, and %d with one of each sample marked as a wrong guess; want 128 and 120", kept, keptIfWrong)
	}
}

func isSubsequence(part, whole []uint64) bool {
	for _, address := range part {
		i := slices.Index(whole, address)
		if i < 0 {
			return false
		}
		whole = whole[i+1:]
	}
	return true
}
