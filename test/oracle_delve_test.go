package test

import (
	"bufio"
	"fmt"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// These start no server, whose goroutines would run in another order each time.
const httpTests = `^Test(ReadRequest|ReadResponse|RequestWrite|ResponseWrite|(WriteSet|Set|Add|ReadSet|Read|Parse|ParseSet|Request)Cookies?|HeaderWrite|ParseTime|ParseRange|ParseFormQuery.*|ParsePattern|RoutingNode.*|CleanHost|NewRequest.*)$`

// TestAgreesWithDelve holds arguments, locals and results to Delve's, in the tests of net/http.
func TestAgreesWithDelve(t *testing.T) {
	if _, err := exec.LookPath("dlv"); err != nil || os.Getenv("KTRACE_SWEEP") == "" {
		t.Skip("make debuggers installs Delve, and runs this")
	}
	for name, flags := range map[string]string{"plain": "-gcflags='net/...=-N -l'", "optimised": ""} {
		t.Run(name, func(t *testing.T) {
			w := newWorkshop(t, "debuggers")
			w.run("go test -c -vet=off -o app " + flags + " net/http")
			trace := func(script string) string {
				w.write("all.kt", "config = { missing_probes = warn }\n"+script)
				return w.run(`ktrace -q --no-warnings --follow -c "./app -test.run '` + httpTests + `' -test.parallel 1" -f json -o out.json all.kt >/dev/null; cat out.json`)
			}
			var functions []string
			ran := trace(`uprobe:./app:"net/http.*", uprobe:./app:"net/url.*", uprobe:./app:"net/textproto.*" /@ran[func]++ == 0/ { printf("ran %s", func) } end { clear(@ran) }`)
			for _, match := range regexp.MustCompile(`"ran ([\w/.()*]+)"`).FindAllStringSubmatch(ran, -1) {
				if !regexp.MustCompile(`\.(init|Test|gowrap|deferwrap)|func\d`).MatchString(match[1]) {
					functions = append(functions, match[1])
				}
			}
			first, places := askDelve(w, functions, name == "plain")
			second, _ := askDelve(w, functions, name == "plain")
			var script strings.Builder
			for _, block := range []struct{ kind, values string }{{"uprobe", "args"}, {"uretprobe", "retval"}, {"uprobe", "locals"}} {
				if len(places[block.values]) == 0 {
					continue
				}
				probes := block.kind + ":./app:" + strings.Join(places[block.values], ", "+block.kind+":./app:")
				fmt.Fprintf(&script, "%s { $hit = @hits[probe]++; if ($hit < 3) { out(hit = $hit, %s) } }\n", probes, block.values)
			}
			judgeValues(t, trace(script.String()+"end { clear(@hits) }"), first, second, func(probe string) string { return probe[strings.LastIndexByte(probe, ':')+1:] })
		})
	}
}

type delveVariable struct {
	Name, Value, Unreadable string
	Kind                    reflect.Kind
	Len, Flags, DeclLine    int
	Children                []delveVariable
}

// oracle leaves out addresses, which differ from run to run. Like values.py it follows depth pointers.
func (v delveVariable) oracle(depth int) *oracleValue {
	members := map[string]*oracleValue{}
	switch {
	case v.Unreadable != "":
		return nil
	case v.Kind == reflect.Bool:
		return &oracleValue{Number: map[string]string{"true": "1", "false": "0"}[v.Value]}
	case v.Kind >= reflect.Int && v.Kind < reflect.Uintptr:
		_, number, isNamed := strings.Cut(strings.TrimSuffix(v.Value, ")"), "(") // StateIdle (2)
		if !isNamed {
			number = v.Value
		}
		return &oracleValue{Number: number}
	case v.Kind == reflect.String:
		return &oracleValue{Text: &v.Value}
	case v.Kind == reflect.Slice:
		members["len"] = &oracleValue{Number: strconv.Itoa(v.Len)}
	case v.Kind == reflect.Pointer && depth > 0 && len(v.Children) == 1 && v.Children[0].Kind == reflect.Struct:
		return v.Children[0].oracle(depth - 1)
	case v.Kind == reflect.Struct:
		for _, member := range v.Children {
			members[member.Name] = member.oracle(depth)
		}
	default:
		return nil
	}
	return &oracleValue{Members: members}
}

type delve struct {
	workshop
	*rpc.Client
}

type object = map[string]any

func (d delve) call(method string, request object, reply any) {
	d.Helper()
	must(d.T, d.Call("RPCServer."+method, request, reply))
}

// askDelve also returns the addresses for ktrace's probes, by the kind of their values.
func askDelve(w workshop, functions []string, withLocals bool) (values map[string]*oracleValue, places map[string][]string) {
	server := exec.Command("dlv", "exec", "--headless", "--listen=127.0.0.1:0", "--redirect=stdout:/dev/null", "./app", "--", "-test.run", httpTests, "-test.parallel", "1")
	server.Dir = w.dir
	said, _ := server.StdoutPipe()
	must(w.T, server.Start())
	greeting, _ := bufio.NewReader(said).ReadString('\n')
	client, err := jsonrpc.Dial("tcp", strings.TrimSpace(greeting[strings.LastIndexByte(greeting, ' '):]))
	must(w.T, err)
	d := delve{w, client}
	defer func() {
		_ = d.Call("RPCServer.Detach", object{"Kill": true}, new(object)) // it may go before it answers
		_ = server.Wait()
	}()

	values, places = map[string]*oracleValue{}, map[string][]string{}
	keys := map[int]string{}
	set := func(kind, place string, addresses ...uint64) {
		var reply struct{ Breakpoint struct{ ID int } }
		load := object{"FollowPointers": true, "MaxVariableRecurse": 2, "MaxStringLen": 64, "MaxStructFields": -1}
		if d.Call("RPCServer.CreateBreakpoint", object{"Breakpoint": object{"addrs": addresses, "LoadArgs": load, "LoadLocals": load}}, &reply) == nil {
			keys[reply.Breakpoint.ID], places[kind] = kind+" "+place, append(places[kind], place)
		}
	}
	for _, function := range functions {
		d.plan(function, withLocals, set)
	}
	for hits := map[int]int{}; ; {
		var reply struct {
			State struct {
				Exited  bool
				Threads []struct {
					Line           int
					BreakPoint     *struct{ ID int }
					BreakPointInfo struct{ Arguments, Locals []delveVariable }
				}
			}
		}
		if d.call("Command", object{"name": "continue"}, &reply); reply.State.Exited {
			return values, places
		}
		for _, thread := range reply.State.Threads {
			if thread.BreakPoint == nil || keys[thread.BreakPoint.ID] == "" {
				continue
			}
			id, info := thread.BreakPoint.ID, thread.BreakPointInfo
			values[fmt.Sprint(keys[id], " ", hits[id])] = chosen(keys[id], info.Arguments, info.Locals, thread.Line)
			if hits[id]++; hits[id] == 3 {
				d.call("ClearBreakpoint", object{"Id": id}, new(object))
			}
		}
	}
}

// plan sets breakpoints after a function's prologue, on its returns and on a line in its middle.
func (d delve) plan(function string, withLocals bool, set func(kind, place string, addresses ...uint64)) {
	var found struct {
		Locations []struct {
			PC       uint64
			Function struct{ Value uint64 }
		}
	}
	var returns struct{ Addrs []uint64 }
	scope := object{"GoroutineID": -1}
	if d.Call("RPCServer.FindLocation", object{"Scope": scope, "Loc": "/^" + strings.ReplaceAll(regexp.QuoteMeta(function), "/", `\/`) + "$/"}, &found) != nil || len(found.Locations) != 1 {
		return
	}
	body := found.Locations[0].PC
	var code struct {
		Disassemble []struct {
			Bytes []byte
			Loc   struct {
				PC   uint64
				Line int
			}
		}
	}
	d.call("Disassemble", object{"Scope": scope, "StartPC": body}, &code)
	for _, instruction := range code.Disassemble {
		if string(instruction.Bytes) == "\xc3" {
			returns.Addrs = append(returns.Addrs, instruction.Loc.PC)
		}
	}
	// Where it is also inlined, Delve may have chosen such a place.
	if found.Locations[0].Function.Value != code.Disassemble[0].Loc.PC || body-code.Disassemble[0].Loc.PC > 128 {
		return
	}
	name := strconv.Quote(function)
	set("args", name, body)
	if withLocals && len(returns.Addrs) > 0 {
		set("retval", name, returns.Addrs...)
	}
	for i := len(code.Disassemble) / 2; withLocals && i < len(code.Disassemble)*3/4; i++ {
		if here := code.Disassemble[i].Loc; here.Line != code.Disassemble[i-1].Loc.Line && here.PC > body {
			set("locals", fmt.Sprintf("%#x", here.PC), here.PC)
			return
		}
	}
}

func chosen(key string, arguments, locals []delveVariable, line int) *oracleValue {
	const shadowed, isResult = 1 << 1, 1 << 4
	members := map[string]*oracleValue{}
	kind, _, _ := strings.Cut(key, " ")
	for _, v := range map[string][]delveVariable{"args": arguments, "retval": arguments, "locals": locals}[kind] {
		switch {
		case kind == "retval" && v.Flags&isResult != 0:
			members[strconv.Itoa(len(members))] = v.oracle(1)
		case kind == "args" && v.Flags&isResult == 0, kind == "locals" && v.Flags&shadowed == 0 && v.DeclLine < line:
			members[v.Name] = v.oracle(1)
		}
	}
	switch {
	case kind != "retval":
		return &oracleValue{Members: members}
	case len(members) == 1:
		return &oracleValue{Members: map[string]*oracleValue{kind: members["0"]}}
	}
	return &oracleValue{Members: map[string]*oracleValue{kind: {Members: members}}}
}
