package builtin

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

var numberNames = []Builtin{
	{
		Name: "strerror", Signatures: sigs("string strerror(int errno)"), Least: 1, Most: 1, Lower: lookup(errorTexts),
		Doc: "What an error number means.", Example: `begin { print(strerror(ENOENT)); exit() }`, Output: "No such file or directory\n",
	},
	{
		Name: "signal_name", Signatures: sigs("string signal_name(int signal)"), Least: 1, Most: 1, Lower: lookup(signalNames),
		Doc: "The name of a signal.", Example: `begin { print(signal_name(9)); exit() }`, Output: "SIGKILL\n",
	},
	{
		Name: "syscall_name", Signatures: sigs("string syscall_name(int number)"), Least: 1, Most: 1, Lower: syscallName,
		Doc: "The name of one of this CPU's system calls.", Example: `begin { print(syscall_name(435)); exit() }`, Output: "clone3\n",
	},
}

func errorTexts() []string {
	const unknown = "Unknown error"
	texts := []string{"Success"}
	for errno := unix.Errno(1); errno <= unix.EHWPOISON; errno++ {
		text := unknown
		if unix.ErrnoName(errno) != "" {
			text = strings.ToUpper(errno.Error()[:1]) + errno.Error()[1:]
		}
		texts = append(texts, text)
	}
	return append(texts, unknown)
}

func signalNames() []string {
	const unknown = "Unknown signal"
	names := []string{unknown}
	for signal := unix.Signal(1); signal <= unix.SIGSYS; signal++ {
		names = append(names, unix.SignalName(signal))
	}
	return append(names, unknown)
}

// lookup is the lowering of a table whose last text stands for every other number.
func lookup(table func() []string) func(Call) ir.Expr {
	return func(c Call) ir.Expr {
		texts, index, longest := table(), integer(c, 0), 0
		if k, known := index.(*ir.Const); known {
			return ir.Text(texts[min(k.Bits, uint64(len(texts)-1))])
		}
		for _, text := range texts {
			longest = max(longest, len(text))
		}
		return &ir.Lookup{Typed: ir.Typed{T: ir.StringOf(longest + 1)}, Texts: texts, Index: index}
	}
}

// The table is filled at load, since an object may run on another CPU.
func syscallName(c Call) ir.Expr {
	const longest, most = 31, 600
	binding := object.Binding{Kind: object.BindSyscallNames, Type: object.String, Span: c.Span()}
	return &ir.Bound{Typed: ir.Typed{T: ir.StringOf(longest)}, Binding: binding, Index: integer(c, 0), Length: most}
}
