package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A workshop is a folder in which a test runs shell commands, with ktrace on their PATH.
type workshop struct {
	*testing.T
	dir string
	env []string
}

func newWorkshop(t *testing.T, sources string, env ...string) workshop {
	sources, _ = filepath.Abs("testdata/" + sources)
	return workshop{t, t.TempDir(), append(env, "SOURCES="+sources, "XDG_CACHE_HOME="+runDir+"/cache", "PATH="+binDir(t)+":"+os.Getenv("PATH"))}
}

func (w workshop) run(command string) string {
	w.Helper()
	cmd := exec.Command("bash", "-ec", command)
	cmd.Dir, cmd.Env = w.dir, append(os.Environ(), w.env...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		w.Fatalf("%s: %v\n%s", command, err, stderr.Bytes()[max(stderr.Len()-4000, 0):])
	}
	return string(output)
}

func (w workshop) write(name, text string) {
	must(w.T, os.WriteFile(w.dir+"/"+name, []byte(text), 0o644))
}

// An oracleValue is a value as a debugger shows it.
type oracleValue struct {
	Number, Name string
	Text         *string
	Pointer      bool
	Target       *oracleValue
	Members      map[string]*oracleValue
}

// steady keeps what two runs agree on. The rest is a clock, a canary or the like.
func (v *oracleValue) steady(other *oracleValue) *oracleValue {
	if v == nil || other == nil || v.Number != other.Number || !reflect.DeepEqual(v.Text, other.Text) {
		return nil
	}
	v.Target = v.Target.steady(other.Target)
	for name, member := range v.Members {
		if v.Members[name] = member.steady(other.Members[name]); v.Members[name] == nil {
			delete(v.Members, name)
		}
	}
	return v
}

type valueTally struct {
	calls, equal int
	lacking      map[string]int
	differing    []string
}

func (t *valueTally) compare(path string, theirs *oracleValue, ours any) {
	object, isObject := ours.(map[string]any)
	text, isText := ours.(string)
	switch {
	case theirs == nil:
	case theirs.Members != nil:
		if list, isList := ours.([]any); isList {
			object = map[string]any{}
			for i, item := range list {
				object[strconv.Itoa(i)] = item
			}
		}
		for name, member := range theirs.Members {
			t.compare(path+"."+name, member, object[name])
		}
	case ours == nil && (!theirs.Pointer || theirs.Number != "0"), isObject && object["@cut"] != nil && object["@addr"] == nil:
		t.lacking[path]++
	case isObject && object["@fault"] != nil:
		t.check(path, theirs.Number, object["@fault"])
	case isObject && theirs.Pointer && object["@addr"] != nil:
		t.check(path, theirs.Number, object["@addr"])
		if inner, isChain := object["@value"]; isChain && len(object) == 2 {
			ours = inner
		}
		if object["@cut"] == nil {
			t.compare(path+"->", theirs.Target, ours)
		}
	case isObject && theirs.Text != nil && object["@text"] != nil:
		t.compare(path, theirs, object["@text"])
	case isText && theirs.Text != nil && (!theirs.Pointer || !strings.HasPrefix(text, "0x")):
		t.checkText(path, *theirs.Text, text)
	case isText && text == theirs.Name:
		t.equal++
	case theirs.Pointer && ours != nil && !strings.HasPrefix(text, "0x"): // a pointer to a number shows as the number
		t.compare(path+"->", theirs.Target, ours)
	default:
		t.check(path, theirs.Number, ours)
	}
}

func (t *valueTally) check(path, number string, ours any) {
	if _, isBool := ours.(bool); isBool && number != "0" { // one that is not set may hold any byte
		number = "1"
	}
	shown := strings.NewReplacer("<nil>", "0", "true", "1", "false", "0").Replace(fmt.Sprint(ours))
	if address, err := strconv.ParseUint(shown, 0, 64); err == nil {
		shown = strconv.FormatUint(address, 10)
	}
	if shown == number {
		t.equal++
	} else {
		t.differing = append(t.differing, fmt.Sprintf("%s is %v, and not %s", path, ours, number))
	}
}

// checkText compares as far as both have plain text.
func (t *valueTally) checkText(path, theirs, ours string) {
	ours, _, _ = strings.Cut(strings.TrimSuffix(ours, ".."), `\x`)
	theirs, _, _ = strings.Cut(theirs, "\ufffd")
	if strings.HasPrefix(ours, theirs) || strings.HasPrefix(theirs, ours) {
		t.equal++
	} else {
		t.differing = append(t.differing, fmt.Sprintf("%s is %q, and not %q", path, ours, theirs))
	}
}

// judgeValues holds records of out(hit = …, args), locals or retval to the debugger's values, which go by kind, place and hit.
func judgeValues(t *testing.T, records string, first, second map[string]*oracleValue, placeOf func(probe string) string) {
	tally := valueTally{lacking: map[string]int{}}
	for line := range strings.Lines(records) {
		var record struct {
			Type, Probe string
			Data        map[string]any
		}
		decoder := json.NewDecoder(strings.NewReader(line))
		if decoder.UseNumber(); decoder.Decode(&record) != nil || record.Type != "record" {
			continue
		}
		for kind, ours := range record.Data {
			key := fmt.Sprint(kind, " ", placeOf(record.Probe), " ", record.Data["hit"])
			if theirs := first[key].steady(second[key]); theirs != nil {
				if tally.calls++; kind == "retval" {
					ours = map[string]any{kind: ours}
				}
				tally.compare(key, theirs, ours)
			}
		}
	}
	slices.Sort(tally.differing)
	for _, difference := range tally.differing[:min(len(tally.differing), 40)] {
		t.Error(difference)
	}
	lacking := slices.Sorted(maps.Keys(tally.lacking))
	t.Logf("%d stops, %d values equal, %d differ, %d only the debugger has", tally.calls, tally.equal, len(tally.differing), len(lacking))
	if os.Getenv("KTRACE_TEST_LOG") != "" {
		t.Logf("among those are %q", sample(lacking, 30))
	}
	if tally.equal < 100 || 19*len(lacking) > tally.equal {
		t.Error("too few values are shown; KTRACE_TEST_LOG=1 lists some of the others")
	}
}

// sample takes up to n items at even distances.
func sample[T any](all []T, n int) (some []T) {
	for i := 0; i < len(all); i += (len(all) + n - 1) / n {
		some = append(some, all[i])
	}
	return some
}
