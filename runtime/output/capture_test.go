package output

import (
	"bytes"
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/capture"
	"github.com/ktrace/ktrace/runtime/internal/kernel/host"
)

//go:embed testdata/capture.c
var captureSource string

// rig runs capture.h in the kernel, on this process's own memory and files.
type rig struct {
	*testing.T
	kernel *ktypes.Kernel
	object *object.Object
	loaded *ebpf.Collection
	memory []byte
	used   int
}

const unmapped = 0x1000

func newRig(t *testing.T) *rig {
	if os.Geteuid() != 0 {
		t.Skip("loading BPF needs root; the guests run this test")
	}
	file, err := cc.Compile(t.Context(), "#define KT_COUNTERS 1\n"+cc.Support("capture.h")+captureSource)
	must(t, err)
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(file))
	must(t, err)
	r := &rig{T: t, kernel: ktypes.New()}
	for name, variable := range spec.Variables {
		if value, isLayout := host.KernelLayout(r.kernel, name); isLayout {
			if value == object.NoOffset {
				t.Fatalf("this kernel has no value for %s", name)
			}
			must(t, variable.Set(value))
		}
	}
	// No site fills the relocations, so each gets its default.
	code := spec.Programs["run"].Instructions
	for i := range code {
		if uint64(code[i].Constant)>>32 == object.RelocationMagic {
			code[i].Constant = 0
		}
	}
	spec.Maps[decode.MapCaptures].MaxEntries = 5000
	r.loaded, err = ebpf.NewCollection(spec)
	if err != nil {
		var rejected *ebpf.VerifierError
		errors.As(err, &rejected)
		t.Fatalf("%v\n%-30v", err, rejected)
	}
	t.Cleanup(r.loaded.Close)
	record := object.Record{Action: object.Out, Type: "record", Fields: []object.Field{{Name: "args"}}, Capture: 1}
	r.object = &object.Object{Spec: spec, Manifest: &object.Manifest{Records: []object.Record{record}}}

	r.memory, err = unix.Mmap(-1, 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(r.memory)) })
	return r
}

// put stores data and a NUL, and returns the address.
func (r *rig) put(data []byte) uint64 {
	start := r.used
	r.used += (copy(r.memory[start:], data) + 8) &^ 7
	return uint64(uintptr(unsafe.Pointer(&r.memory[start])))
}

func (r *rig) text(s string) uint64 { return r.put([]byte(s)) }

func (r *rig) userArgs(name string) *probe.Signature {
	var args *btf.Struct
	must(r.T, r.object.Spec.Types.TypeByName("args_"+name, &args))
	return &probe.Signature{Args: args, User: true}
}

func (r *rig) kernelArgs(name string) *probe.Signature {
	target, err := r.kernel.Type("struct", name)
	must(r.T, err)
	return &probe.Signature{Args: &btf.Struct{Size: 8, Members: []btf.Member{{Name: "it", Type: &btf.Pointer{Target: target}}}}}
}

// capture returns the record of out(args). Its schema has been through a recording's form.
func (r *rig) capture(signature *probe.Signature, depth int, address, fd uint64) *event.Record {
	site := capture.Site{Name: "test", Signature: func() (*probe.Signature, error) { return signature, nil }}
	schema, err := event.NewBinder(r.object, r.kernel, object.Config{MaxStrlen: 16}, depth).Record(0, site)
	must(r.T, err)
	decode.SetCaptures(r.object.Spec, []*decode.Plan{schema.Plan})
	table := r.object.Spec.Maps[decode.MapCaptures]
	for _, entry := range append(table.Contents, ebpf.MapKV{Key: table.MaxEntries - 1, Value: make([]byte, table.ValueSize)}) {
		must(r.T, r.loaded.Maps[decode.MapCaptures].Put(entry.Key, entry.Value))
	}
	must(r.T, r.loaded.Variables["address"].Set(address))
	must(r.T, r.loaded.Variables["fd"].Set(fd))
	length, err := r.loaded.Programs["run"].Run(nil)
	must(r.T, err)

	stored, err := schema.MarshalBinary()
	must(r.T, err)
	record := &event.Record{Schema: new(event.Schema), Data: r.variable("record")[:length]}
	must(r.T, record.Schema.UnmarshalBinary(stored))
	return record
}

func (r *rig) variable(name string) []byte {
	data := make([]byte, r.loaded.Variables[name].Size())
	must(r.T, r.loaded.Variables[name].Get(data))
	return data
}

var addresses = regexp.MustCompile(`0x[0-9a-f]{9,}`)

// expect checks the values of a record, in which "…" stands for any text and ADDR for a mapped address.
func (r *rig) expect(record *event.Record, wantText, wantJSON string) {
	r.Helper()
	_, text, _ := strings.Cut(printed(r.T, "text", Options{}, record), " test ")
	line := printed(r.T, "json", Options{}, record)
	if !json.Valid([]byte(line)) {
		r.Errorf("not JSON: %s", line)
	}
	_, data, _ := strings.Cut(strings.TrimSuffix(line, "}}\n"), `"data":{"args":`)
	for got, want := range map[string]string{strings.TrimSuffix(text, "\n"): wantText, data: wantJSON} {
		got = addresses.ReplaceAllString(got, "ADDR")
		if !regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(want), "…", ".*") + "$").MatchString(got) {
			r.Errorf("\n got %.2000s\nwant %s", got, want)
		}
	}
}

func TestKernelCapture(t *testing.T) {
	r := newRig(t)
	r.followsPointers()
	r.readsStringsAndBuffers()
	r.marksWhatDoesNotFit()
	r.namesFiles()
	r.namesSocketsAndTasks()
}

func (r *rig) followsPointers() {
	const belowColour, bits = 0xfffffffe, 5 | 0x1d<<3
	last := r.put(words(3, 7, unmapped, unmapped, 0))
	second := r.put(words(2, belowColour, 0, last, 0))
	args := r.put(words(r.put(words(1|bits<<32, 1, r.text("first"), second, 64))))
	signature := r.userArgs("node")

	r.expect(r.capture(signature, 0, args, 0), `node=ADDR`, `{"node":"ADDR"}`)
	r.expect(r.capture(signature, 1, args, 0),
		`node={id=1 low=5 high=-3 colour=GREEN name="first" next=ADDR number=64 text=0x40}`,
		`{"node":{"@addr":"ADDR","id":1,"low":5,"high":-3,"colour":"GREEN","name":"first","next":"ADDR","number":64,"text":"0x40"}}`)
	r.expect(r.capture(signature, 4, args, 0),
		`node={… next={id=2 colour=BELOW next={id=3 colour=7 name=<fault 0x1000> next=<fault 0x1000>}} number=64 text=0x40}`,
		`…"id":2,"low":0,"high":0,"colour":"BELOW","name":null,…"colour":7,"name":{"@fault":"0x1000"},"next":{"@fault":"0x1000"},…`)
	r.expect(r.capture(signature, 1, r.put(words(0)), 0), `node=NULL`, `{"node":null}`)
	r.expect(r.capture(signature, 1, r.put(words(^uint64(1))), 0), `node=ERR_PTR(-ENOENT)`, `{"node":"ADDR"}`)
}

func (r *rig) readsStringsAndBuffers() {
	r.expect(r.capture(r.userArgs("strings"), 0, r.put(words(r.text("fifteen letters"), r.text("sixteen letters!"), r.text(""))), 0),
		`a="fifteen letters" b="sixteen letters".. c=""`, `{"a":"fifteen letters","b":"sixteen letters..","c":""}`)

	data := r.text("a\x00\xff\"\nand then much more")
	r.expect(r.capture(r.userArgs("write"), 0, r.put(words(data, 5)), 0),
		`buf="a\x00\xff\"\n" count=5`, `{"buf":"a\u0000\\xff\"\n","count":5}`)
	r.expect(r.capture(r.userArgs("write"), 0, r.put(words(data, 0)), 0), `buf="" count=0`, `{"buf":"","count":0}`)
	r.expect(r.capture(r.userArgs("write"), 0, r.put(words(data, 1<<40)), 0), `buf="…and then mu".. count=…`, `…then mu..",…`)

	argv := r.put(words(r.text("ls"), r.text(""), unmapped, r.text("-l"), 0))
	r.expect(r.capture(r.userArgs("exec"), 0, r.put(words(argv, argv)), 0),
		`argv=["ls", "", <fault 0x1000>, "-l"] envp=ADDR`, `{"argv":["ls","",{"@fault":"0x1000"},"-l"],"envp":"ADDR"}`)
	r.expect(r.capture(r.userArgs("exec"), 0, r.put(words(r.put(words(0)), 0)), 0), `argv=[] envp=NULL`, `{"argv":[],"envp":null}`)
	r.expect(r.capture(r.userArgs("exec"), 0, r.put(words(unmapped, 0)), 0), `argv=<fault 0x1000> …`, `{"argv":{"@fault":"0x1000"},…`)

	r.expect(r.capture(r.userArgs("event"), 0, r.put(append(words(7|(4<<16|8)<<32), "abc"...)), 0), `id=7 name="abc"`, `{"id":7,"name":"abc"}`)

	unixAddress := r.text("\x01\x00/run/a socket with a long name")
	inet6 := r.put(append([]byte{unix.AF_INET6, 0, 1, 187, 0, 0, 0, 0}, net.IPv6loopback...))
	r.expect(r.capture(r.userArgs("connect"), 1, r.put(words(unixAddress, 8, inet6)), 0),
		`counted=unix:/run/a addrlen=8 bare=[::1]:443`, `{"counted":{"@addr":"ADDR","@text":"unix:/run/a",…"@text":"[::1]:443","sa_family":10,…`)
}

func (r *rig) marksWhatDoesNotFit() {
	huge := r.put(append([]byte("start"), make([]byte, 33000)...))
	r.expect(r.capture(r.userArgs("huge"), 1, r.put(words(huge, huge, huge)), 0),
		`a={start="start" <cut>} b={start="start" <cut>} c=<cut ADDR>`,
		`{"a":{"@addr":"ADDR","start":"start","rest":[0,…,0,{"@cut":true}],"@cut":true},"b":…,"c":{"@cut":true,"@addr":"ADDR"}}`)

	endless := r.put(bytes.Repeat(words(r.text("x")), 300))
	r.expect(r.capture(r.userArgs("exec"), 0, r.put(words(endless, 0)), 0), `argv=["x", … "x", <cut>] envp=NULL`, `…"x",{"@cut":true}],…`)
}

// These are capture.c's choices of what to show of a file descriptor.
const (
	theFile = iota
	itsSocket
	itsDentry
	theTask
)

func (r *rig) namesFiles() {
	deep := filepath.Join(r.TempDir(), strings.Repeat("d", 255), "a \x1b name")
	must(r.T, os.MkdirAll(filepath.Dir(deep), 0o700))
	must(r.T, os.WriteFile(deep, nil, 0o600))
	open := func(name string) int {
		fd, err := unix.Open(name, unix.O_RDONLY, 0)
		must(r.T, err)
		return fd
	}
	var pipe [2]int
	must(r.T, unix.Pipe(pipe[:]))
	counter, err := unix.Eventfd(0, 0)
	must(r.T, err)
	memory, err := unix.MemfdCreate("scratch", 0)
	must(r.T, err)
	deleted := open(deep)
	must(r.T, os.Remove(deep))

	for _, fd := range []int{open("/"), open("/proc/self/status"), open("/dev/null"), open(filepath.Dir(deep)), deleted, pipe[0], pipe[1], counter, memory} {
		want, err := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
		must(r.T, err)
		record := r.capture(r.kernelArgs("file"), 1, theFile, uint64(fd))
		r.expect(record, fmt.Sprintf(`it=%q {…f_path={mnt=ADDR dentry=ADDR}…}`, want), `{"it":{"@addr":"ADDR","@text":"`+strings.ReplaceAll(want, "\x1b", `\u001b`)+`",…`)

		blob, end := r.variable("path"), want[max(len(want)-31, 0):]
		got, mark := string(blob[8:8+binary.LittleEndian.Uint32(blob)]), binary.LittleEndian.Uint32(blob[4:])
		if got != end || (mark >= wire.BlobCut) != (end != want) {
			r.Errorf("kt_read_path gives %q with mark %d for %q", got, mark, want)
		}
		if want == "/dev/null" {
			r.expect(r.capture(r.kernelArgs("dentry"), 1, itsDentry, uint64(fd)), `it="…/null" {…`, `…"@text":"…/null"…`)
		}
		must(r.T, unix.Close(fd))
	}
}

func (r *rig) namesSocketsAndTasks() {
	// Connecting a UDP socket sends nothing.
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	must(r.T, err)
	defer func() { must(r.T, unix.Close(fd)) }()
	must(r.T, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	own, err := unix.Getsockname(fd)
	must(r.T, err)
	must(r.T, unix.Connect(fd, own))
	ends := fmt.Sprintf("127.0.0.1:%[1]d->127.0.0.1:%[1]d", own.(*unix.SockaddrInet4).Port)
	r.expect(r.capture(r.kernelArgs("udp_sock"), 1, itsSocket, uint64(fd)),
		"it="+ends+" {inet={sk={__sk_common={…skc_family=AF_INET…", `…"@text":"`+ends+`"…`)

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	comm, err := os.ReadFile("/proc/thread-self/comm")
	must(r.T, err)
	name := strings.TrimSpace(string(comm))
	r.expect(r.capture(r.kernelArgs("task_struct"), 3, theTask, uint64(fd)), "it="+name+`/… {…comm="`+name+`"…`, `…"@text":"`+name+`/…`)
}
