package symbol

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// No real kernel has code here.
const kernelBase = 0xffffff0000000000

const kallsymsText = `0000000000001000 A a_per_cpu_variable
ffffff0000001000 T _stext
ffffff0000001000 T _text
ffffff0000001000 T startup_64
ffffff0000001100 T __pfx___x64_sys_getppid
ffffff0000001110 t __do_sys_getppid
ffffff0000001110 T __ia32_sys_getppid
ffffff0000001110 T __x64_sys_getppid
ffffff0000001200 T __memcpy
ffffff0000001200 T memcpy
ffffff0000001300 W weak_name
ffffff0000001300 t real_name
ffffff0000002000 T _etext
ffffff0000003000 D jiffies
ffffff0000004000 B _end
ffffff0000100000 t early_function	[early]
`

const modulesText = "early 4096 0 - Live 0xffffff0000100000\n"

func fakeKernel(t *testing.T, options Options, kallsyms string) *Kernel {
	k := NewKernel(options)
	k.root = t.TempDir()
	t.Cleanup(k.Close)
	write(t, filepath.Join(k.root, "proc/kallsyms"), kallsyms)
	write(t, filepath.Join(k.root, "proc/modules"), modulesText)
	write(t, filepath.Join(k.root, "sys/kernel/notes"), "\x04\x00\x00\x00\x08\x00\x00\x00\x03\x00\x00\x00GNU\x00\x01\x23\x45\x67\x89\xab\xcd\xef")
	return k
}

func (k *Kernel) want(t *testing.T, offset uint64, kind Kind, time uint64, want string) {
	t.Helper()
	frames := k.AppendFrames(nil, kernelBase+offset, kind, time)
	got := ""
	if f := frames[len(frames)-1]; f.Symbol != "" {
		got = fmt.Sprintf("%s+%d in %s", show(frames), f.Offset, f.Object)
	}
	if got != want {
		t.Errorf("%#x at time %d is %q, want %q", offset, time, got, want)
	}
}

func TestKallsyms(t *testing.T) {
	k := fakeKernel(t, Options{}, kallsymsText)
	for offset, want := range map[uint64]string{
		0x0fff:   "",
		0x1000:   "startup_64+0 in vmlinux",
		0x1108:   "",
		0x1114:   "__x64_sys_getppid+4 in vmlinux",
		0x1200:   "memcpy+0 in vmlinux",
		0x1fff:   "real_name+3327 in vmlinux",
		0x2000:   "",
		0x2800:   "",
		0x3004:   "jiffies+4 in vmlinux",
		0x50000:  "",
		0x100fff: "early_function+4095 in early",
		0x101000: "",
	} {
		k.want(t, offset, Exact, 1, want)
	}
	k.want(t, 0x1300, Return, 1, "memcpy+256 in vmlinux")
	for name, want := range map[string]uint64{"__do_sys_getppid": kernelBase + 0x1110, "__memcpy": kernelBase + 0x1200, "a_per_cpu_variable": 0x1000, "getppid": 0} {
		if got, found := k.Lookup(name); got != want || found != (want != 0) {
			t.Errorf("%s is at %#x, want %#x", name, got, want)
		}
	}
}

func TestJittedCodeIsNamedAsOfItsTime(t *testing.T) {
	k := fakeKernel(t, Options{}, kallsymsText)
	k.Register(kernelBase+0x200000, 64, "bpf_prog_1111111111111111_first", true, 10)
	k.Unregister(kernelBase+0x200000, 64, "bpf_prog_1111111111111111_first", true, 20)
	k.Register(kernelBase+0x200000, 32, "bpf_trampoline_42", true, 30)
	k.Unregister(kernelBase+0x300000, 16, "bpf_dispatcher_xdp", true, 40)
	k.want(t, 0x200008, Exact, 5, "")
	k.want(t, 0x200008, Exact, 15, "bpf_prog_1111111111111111_first+8 in bpf")
	k.want(t, 0x200008, Exact, 35, "bpf_trampoline_42+8 in bpf")
	k.want(t, 0x200040, Exact, 15, "")
	k.want(t, 0x300001, Exact, 1, "bpf_dispatcher_xdp+1 in bpf")
}

func TestModulesComeAndGo(t *testing.T) {
	k := fakeKernel(t, Options{}, kallsymsText)
	k.Refresh()
	load := func(name string) uint64 {
		write(t, filepath.Join(k.root, "proc/kallsyms"), kallsymsText+"ffffff0000110000 t "+name+"_function\t["+name+"]\n")
		write(t, filepath.Join(k.root, "proc/modules"), modulesText+name+" 4096 0 - Live 0xffffff0000110000\n")
		return proc.Now()
	}
	first := load("first")
	k.want(t, 0x110001, Exact, first, "first_function+1 in first")
	stillFirst := proc.Now()
	k.Refresh()
	second := load("second")
	k.want(t, 0x110001, Exact, second, "second_function+1 in second")
	k.want(t, 0x110001, Exact, first, "first_function+1 in first")
	k.want(t, 0x110001, Exact, stillFirst, "first_function+1 in first")
}

func TestHiddenAddressesGetOneWarning(t *testing.T) {
	var said warnings
	k := fakeKernel(t, Options{Warn: said.add}, "0000000000000000 T _stext\n0000000000000000 T vfs_read\n")
	k.want(t, 0x1000, Exact, 1, "")
	k.want(t, 0x1200, Exact, 1, "")
	said.wantOne(t, "kptr_restrict")
}

func TestVmlinux(t *testing.T) {
	path, symbols := build(t, "-g -fno-toplevel-reorder -falign-functions=64", "mkdir -p .build-id/01; cp lib.so .build-id/01/23456789abcdef.debug")
	const slide = 0x700000
	var kallsyms strings.Builder
	for _, name := range []string{"_stext", "hidden", "exported"} {
		fmt.Fprintf(&kallsyms, "%x T %s\n", kernelBase+slide+symbols[name], name)
	}
	fmt.Fprintf(&kallsyms, "%x T _etext\n", kernelBase+slide+symbols["_fini"])

	named := fakeKernel(t, Options{DebugInfo: true}, kallsyms.String())
	check(t, named.UseVmlinux(path))
	for _, k := range []*Kernel{named, fakeKernel(t, Options{DebugInfo: true, DebugDirs: []string{filepath.Dir(path)}}, kallsyms.String())} {
		offset := symbols["in_folded"] - symbols["hidden"]
		k.want(t, slide+symbols["in_folded"], Exact, 1, fmt.Sprintf("folded@library.c:6 hidden@library.c:11+%d in vmlinux", offset))
		k.want(t, slide+symbols["exported"]-1, Exact, 1, "") // padding, which only the sizes show
	}

	other, _ := build(t, "-Wl,--build-id=sha1", "")
	for path, want := range map[string]string{other: "build id", "testdata/library.c": "no ELF file", "missing": "no such file"} {
		if err := fakeKernel(t, Options{}, "").UseVmlinux(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}
