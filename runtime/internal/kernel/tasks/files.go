package tasks

import (
	"encoding/binary"
	"math"
	"net/netip"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// File is one descriptor of one process.
type File struct {
	level uint32
	PID   uint32
	FD    uint32
	Mode  uint16 // the inode's
	// These are the kernel's addresses: of the table of descriptors, as in Task.Files, of the open file, and of its inode.
	Table, Open, Inode uint64
	InodeNumber        uint64
	Position, Size     int64
	// References counts the descriptors of the open file, and the calls that hold it.
	References int64
	access     uint32

	Pipe   Pipe
	Socket Socket
}

// Reads reports whether the file is open for reading.
func (f *File) Reads() bool { return f.access&1 != 0 }

// Writes reports whether the file is open for writing.
func (f *File) Writes() bool { return f.access&2 != 0 }

// Is reports whether the file has a type, such as unix.S_IFIFO.
func (f *File) Is(kind uint16) bool { return f.Mode&unix.S_IFMT == kind }

// Pipe is the state of a pipe or a FIFO.
type Pipe struct {
	head, tail, slots uint32
	// Readers and Writers count open files.
	Readers, Writers uint32
}

// IsFull reports whether no write fits.
func (p *Pipe) IsFull() bool { return p.slots != 0 && p.head-p.tail >= p.slots }

// Socket is the state of a socket.
type Socket struct {
	// These are the kernel's addresses. Peer and Name are a Unix socket's, which shares its Name with its listener.
	Self, Peer, PeerName, Name, Net uint64

	Family, Protocol        uint16
	localPort               uint16
	remotePort              [2]byte
	state                   uint8
	local4, remote4         [4]byte
	local6, remote6         [16]byte
	readTimeout, putTimeout int64
	// Received is the sequence number that TCP expects next, and Sent the one after all that was written.
	Received, Sent uint32
}

// IsTCP reports whether it is a TCP socket.
func (s *Socket) IsTCP() bool {
	return (s.Family == unix.AF_INET || s.Family == unix.AF_INET6) && s.Protocol == unix.IPPROTO_TCP
}

// Listens reports whether it waits for connections.
func (s *Socket) Listens() bool { return s.state == unix.BPF_TCP_LISTEN }

// HasTimeout reports whether a read, or a write, gives up after a time.
func (s *Socket) HasTimeout(writing bool) bool {
	return writing && s.putTimeout != math.MaxInt64 || !writing && s.readTimeout != math.MaxInt64
}

// Ends returns the addresses of an Internet socket.
func (s *Socket) Ends() (local, remote netip.AddrPort) {
	from, to := netip.AddrFrom4(s.local4), netip.AddrFrom4(s.remote4)
	if s.Family == unix.AF_INET6 {
		from, to = netip.AddrFrom16(s.local6).Unmap(), netip.AddrFrom16(s.remote6).Unmap()
	}
	return netip.AddrPortFrom(from, s.localPort), netip.AddrPortFrom(to, binary.BigEndian.Uint16(s.remotePort[:]))
}

// Files returns the descriptors of all processes.
func (r *Reader) Files() (found []*File, err error) {
	if r.files == nil {
		if r.files, err = newIterator(r.kernel, "task_file", readFile); err != nil {
			r.files = nil
			return nil, err
		}
	}
	_, countsFromZero := r.kernel.Offset("file", "f_ref") // from Linux 6.13 on
	err = r.files.each(func(f *File) {
		// The iterator has a reference of its own.
		if found = append(found, new(*f)); !countsFromZero {
			found[len(found)-1].References--
		}
	})
	return found, err
}

func readFile(p *program, f *File) {
	const fdInContext, fileInContext = 16, 24
	p.emit(asm.FnGetCurrentTask.Call(), asm.Mov.Reg(other, asm.R0))
	read(p, &f.level, other, levelPath)
	readID(p, &f.PID, "task_struct.group_leader", &f.level, "nr")
	read(p, &f.Table, task, "task_struct.files")
	p.emit(
		asm.LoadMem(asm.R0, context, fdInContext, asm.Word), asm.StoreMem(record, int16(offsetOf(p, &f.FD)), asm.R0, asm.Word),
		asm.LoadMem(other, context, fileInContext, asm.DWord), asm.JEq.Imm(other, 0, done),
		asm.StoreMem(record, int16(offsetOf(p, &f.Open)), other, asm.DWord),
	)
	read(p, &f.Inode, other, "file.f_inode")
	read(p, &f.Mode, other, "file.f_inode inode.i_mode")
	read(p, &f.InodeNumber, other, "file.f_inode inode.i_ino")
	read(p, &f.Size, other, "file.f_inode inode.i_size")
	read(p, &f.Position, other, "file.f_pos")
	read(p, &f.References, other, "file.f_ref", "file.f_count")
	read(p, &f.access, other, "file.f_mode")

	p.when(&f.Mode, unix.S_IFMT, unix.S_IFIFO, func() {
		const pipe = "file.private_data pipe_inode_info."
		read(p, &f.Pipe.head, other, pipe+"head")
		read(p, &f.Pipe.tail, other, pipe+"tail")
		read(p, &f.Pipe.slots, other, pipe+"max_usage")
		read(p, &f.Pipe.Readers, other, pipe+"readers")
		read(p, &f.Pipe.Writers, other, pipe+"writers")
	})
	p.when(&f.Mode, unix.S_IFMT, unix.S_IFSOCK, func() { readSocket(p, &f.Socket) })
}

func readSocket(p *program, s *Socket) {
	const sock, common = "file.private_data socket.sk ", "file.private_data socket.sk sock_common."
	read(p, &s.Self, other, sock)
	read(p, &s.Family, other, common+"skc_family")
	read(p, &s.state, other, common+"skc_state")
	read(p, &s.Net, other, common+"skc_net")
	read(p, &s.Protocol, other, sock+"sock.sk_protocol")
	read(p, &s.readTimeout, other, sock+"sock.sk_rcvtimeo")
	read(p, &s.putTimeout, other, sock+"sock.sk_sndtimeo")
	read(p, &s.localPort, other, common+"skc_num")
	read(p, &s.remotePort, other, common+"skc_dport")
	read(p, &s.local4, other, common+"skc_rcv_saddr")
	read(p, &s.remote4, other, common+"skc_daddr")
	read(p, &s.local6, other, common+"skc_v6_rcv_saddr")
	read(p, &s.remote6, other, common+"skc_v6_daddr")
	p.when(&s.Protocol, 0xffff, unix.IPPROTO_TCP, func() {
		read(p, &s.Received, other, sock+"tcp_sock.rcv_nxt")
		read(p, &s.Sent, other, sock+"tcp_sock.write_seq")
	})
	p.when(&s.Family, 0xffff, unix.AF_UNIX, func() {
		read(p, &s.Peer, other, sock+"unix_sock.peer")
		read(p, &s.PeerName, other, sock+"unix_sock.peer unix_sock.addr")
		read(p, &s.Name, other, sock+"unix_sock.addr")
	})
}
