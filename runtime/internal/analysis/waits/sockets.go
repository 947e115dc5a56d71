package waits

import (
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
)

func (s *survey) socketWait(w *wait, t *thread, f *tasks.File, writing bool) {
	socket := &f.Socket
	w.reason, w.class = "socket", "a socket"
	var peers, listeners []*tasks.File
	switch local, remote := socket.Ends(); {
	case socket.IsTCP() && socket.Listens():
		*w = waitingFor("accept", "a connection")
		w.object += " to " + local.String()
		return
	case socket.Listens():
		w.reason, w.verb, w.object, w.class = "accept", "waits for", "a connection to "+w.object, "a connection"
		return
	case socket.IsTCP():
		w.object = fmt.Sprintf("TCP %v->%v", local, remote)
		peers, listeners = s.files.tcpPeers(socket)
	case socket.Family == unix.AF_UNIX && socket.Peer != 0:
		peers, listeners = s.files.bySocket[socket.Peer], s.files.bySocket[socket.PeerName]
	}
	switch {
	case t.call.name == "connect":
		w.verb = "waits to connect"
	case len(peers) > 0:
		// What is on its way, or a third socket's datagram, ends the wait too.
		peer := &peers[0].Socket
		w.certain = !socket.HasTimeout(writing) && (socket.IsTCP() && (writing || peer.Sent == socket.Received) || peer.Peer == socket.Self)
		w.detail = "; its peer is " + s.addHolders(w, peers)
	case len(listeners) > 0:
		w.detail = "; no process has its other end, and the listener is " + s.addHolders(w, listeners)
	}
}

// tcpPeers returns the descriptors of a connection's other end, and else of its listener, if those are on this machine.
func (table *fileTable) tcpPeers(socket *tasks.Socket) (peers, listeners []*tasks.File) {
	local, remote := socket.Ends()
	inOwnNet := func(files []*tasks.File) []*tasks.File {
		return slices.DeleteFunc(slices.Clone(files), func(f *tasks.File) bool { return f.Socket.Net != socket.Net })
	}
	peers = table.byEnds[[2]netip.AddrPort{remote, local}]
	if !remote.Addr().IsLoopback() && remote.Addr() != local.Addr() {
		// Across network namespaces the ends must be those of one socket alone.
		if slices.ContainsFunc(peers, func(f *tasks.File) bool { return f.Open != peers[0].Open }) {
			return nil, nil
		}
		return peers, nil
	}
	for _, address := range []netip.Addr{remote.Addr(), netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if len(listeners) == 0 {
			listeners = inOwnNet(table.byEnds[[2]netip.AddrPort{netip.AddrPortFrom(address, remote.Port())}])
		}
	}
	return inOwnNet(peers), listeners
}
