package builtin

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

var network = []Builtin{
	{
		Name: "pcap", Signatures: sigs("void pcap(const string path, void *data, uint64 captured, uint64 length)"), MinArgs: 4, MaxArgs: 4, Lower: writePacket,
		Doc:     "Adds an IP packet of `length` bytes to a pcap file, which is made anew in each run. It keeps the first `captured`, up to 16 KiB.",
		Example: `tracepoint:syscalls:sys_enter_write /comm == "openvpn"/ { pcap("tunnel.pcap", args.buf, args.count, args.count) }`,
	},
	{
		Name: "ntop", Signatures: sigs("inet ntop(int64 family, address)", "inet ntop(address)"), MinArgs: 1, MaxArgs: 2, Lower: ntop,
		Doc:     "An IPv4 or IPv6 address, for printing. It is given in network order, as an integer or an array of 4 or 16 bytes.",
		Example: `begin { print(ntop(0x0100007f)); exit() }`, Output: "127.0.0.1\n",
	},
	{
		Name: "pton", Signatures: sigs("uint8[] pton(const string address)"), MinArgs: 1, MaxArgs: 1, Lower: pton,
		Doc: "The 4 or 16 bytes of an address.", Example: `begin { print(ntop(pton("2001:db8::1"))); exit() }`, Output: "2001:db8::1\n",
	},
	{
		Name: "macaddr", Signatures: sigs("macaddr(uint8 address[6])"), MinArgs: 1, MaxArgs: 1, Lower: macaddr,
		Doc:     "An Ethernet address, for printing, from an array or a pointer.",
		Example: `begin { $bytes = 0x0605040302ab; print(macaddr(&$bytes)); exit() }`, Output: "AB:02:03:04:05:06\n",
	},
	{
		Name: "bswap", Signatures: sigs("bswap(integer)"), MinArgs: 1, MaxArgs: 1, Lower: bswap,
		Doc: "An integer with its bytes in reverse order, unsigned and of the same width.", Example: `begin { print(bswap((uint16)0x5000)); exit() }`, Output: "80\n",
	},
	{
		Name: "socket_cookie", Signatures: sigs("uint64 socket_cookie(struct sock *)"), MinArgs: 1, MaxArgs: 1, Lower: socketCookie,
		Where:   &Context{"fentry, fexit and raw tracepoints", func(t probe.Traits) bool { return t.Shape == probe.Typed }},
		Doc:     "The number that the kernel keeps for a socket for all its life. The socket must be one of the probe's arguments.",
		Example: `fentry:tcp_connect { print(socket_cookie(args.sk)) }`,
	},
}

func ntop(c Call) ir.Expr {
	last := c.Len() - 1
	source := c.InPlace(last)
	t := source.Type()
	family := ir.Expr(ir.Literal(unix.AF_INET))
	var low, high ir.Expr = nil, ir.Literal(0)
	load := func(t *ir.Type, offset int64) ir.Expr {
		return &ir.Load{Typed: ir.Typed{T: t}, Address: ir.Add(ir.Address(source), ir.Literal(offset)), Span: c.Span()}
	}
	switch size := t.Sizeof(); {
	case t.Kind == ir.Int:
		low = ir.As(ir.Uint32, source)
	case t.Kind != ir.Array && t.Kind != ir.String && t.Kind != ir.Struct || size != 4 && size != 16:
		c.Fail(last, "", "expected an integer or an array of 4 or 16 bytes, found %s", t)
	case size == 4:
		low = load(ir.Uint32, 0)
	default:
		family, low, high = ir.Literal(unix.AF_INET6), load(ir.Uint64, 0), load(ir.Uint64, 8)
	}
	if last == 1 {
		family = integer(c, 0)
	}
	return &ir.MakeWords{Typed: ir.Typed{T: ir.Inet}, Words: list(family, low, high)}
}

func pton(c Call) ir.Expr {
	if option, isBound := c.Arg(0).(*ir.Bound); isBound && option.Binding.Kind == object.BindOption {
		array := &ir.MakeWords{Typed: ir.Typed{T: ir.ArrayOf(ir.Uint8, 16)}}
		for _, half := range []object.BindingKind{object.BindAddressStart, object.BindAddressEnd} {
			binding := object.Binding{Kind: half, Name: option.Binding.Name, Type: object.Uint, Span: c.Span()}
			array.Words = append(array.Words, &ir.Bound{Typed: ir.Typed{T: ir.Uint64}, Binding: binding})
		}
		return array
	}
	parsed, err := netip.ParseAddr(literal(c, 0))
	if err != nil {
		c.Fail(0, "", "this is neither an IPv4 nor an IPv6 address")
	}
	bytes := parsed.AsSlice()
	array := &ir.MakeWords{Typed: ir.Typed{T: ir.ArrayOf(ir.Uint8, len(bytes))}}
	for chunk := range slices.Chunk(bytes, 8) {
		var word [8]byte
		copy(word[:], chunk)
		array.Words = append(array.Words, ir.Number(ir.Uint64, binary.LittleEndian.Uint64(word[:])))
	}
	return array
}

func writePacket(c Call) ir.Expr {
	const maxBytes = 16 << 10
	data := ir.ReadBuffer(&ir.Type{Kind: ir.Buffer, Size: maxBytes}, address(c, 1), lengthArgument(c, 2), c.Span())
	return emit(c, object.Packet, literal(c, 0), data, ir.As(ir.Uint64, integer(c, 3)))
}

func macaddr(c Call) ir.Expr {
	const size = 6
	source := c.InPlace(0)
	switch t := source.Type(); {
	case isBytes(t) && t.Size >= size:
		source = ir.Address(source)
	case t.Kind != ir.Pointer && t.Kind != ir.Int:
		c.Fail(0, "", "expected a pointer or an array of 6 bytes, found %s", t)
	}
	return &ir.Load{Typed: ir.Typed{T: &ir.Type{Kind: ir.Marked, Mark: typetag.MAC, Size: size}}, Address: source, Span: c.Span()}
}

func bswap(c Call) ir.Expr {
	x := integer(c, 0)
	size := x.Type().Size
	// A literal has the width of its digits: 0x80 is one byte, though it is no int8.
	if k, known := x.(*ir.Const); known && k.T.Flexible && size > 1 && k.Bits>>(4*size) == 0 {
		size /= 2
	}
	call := codef(ir.Integer(size, false), "", list(x), "(__builtin_bswap64({0}) >> %d)", 64-8*size)
	call.Scratch = false
	return call
}

// The helper wants a pointer whose type the verifier knows, which only a direct load from the context gives.
func socketCookie(c Call) ir.Expr {
	from, _ := c.Arg(0).(*ir.From)
	if from == nil || from.Owner != "args" || strings.TrimPrefix(from.Type().String(), "const ") != "struct sock *" {
		c.Fail(0, "write it as in socket_cookie(args.sk)", "expected a struct sock * that is one of the function's arguments")
	}
	relocation := &ir.Relocation{Relocation: object.Relocation{Kind: object.RelocationTypedMember, Name: from.Member}}
	return ir.C(ir.Uint64, "socket.h", "kt_socket_cookie((void *)KT_FIELD(ctx, {0}))", relocation)
}
