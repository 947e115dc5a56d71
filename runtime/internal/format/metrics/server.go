package metrics

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// maxClients bounds the memory that slow clients hold, which is an answer each. docs/reference/limits.md states it.
const maxClients = 16

// Server answers GET /metrics.
type Server struct {
	http     http.Server
	listener net.Listener
	exporter *Exporter
	// turn is held for each scrape, and by Close for ever.
	turn chan struct{}

	mu      sync.Mutex
	clients []net.Conn // the one that has waited longest first
}

// Listen serves on a host and port. A port alone is one of the loopback address.
func Listen(address string, exporter *Exporter) (*Server, error) {
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen takes a free PORT or HOST:PORT, as in 127.0.0.1:9435: %w", err)
	}
	s := &Server{listener: listener, exporter: exporter, turn: make(chan struct{}, 1)}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", s.scrape)
	s.http = http.Server{
		Handler: routes, ConnState: s.track, ErrorLog: log.New(io.Discard, "", 0), MaxHeaderBytes: 16 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute,
	}
	go s.http.Serve(listener) //nolint:errcheck // it retries what can be, and ends at Close
	return s, nil
}

// Address returns the host and port.
func (s *Server) Address() string { return s.listener.Addr().String() }

// track makes room for a new client by dropping the oldest, so that idle ones cannot keep a scrape out.
func (s *Server) track(client net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients = slices.DeleteFunc(s.clients, func(other net.Conn) bool { return other == client })
	if state != http.StateClosed {
		s.clients = append(s.clients, client)
	}
	if len(s.clients) > maxClients {
		s.clients[0].Close()
		s.clients = slices.Delete(s.clients, 0, 1)
	}
}

func (s *Server) scrape(w http.ResponseWriter, r *http.Request) {
	select {
	case s.turn <- struct{}{}:
	case <-r.Context().Done():
		return
	}
	body, err := s.exporter.Scrape()
	<-s.turn
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = w.Write(body) // a client that has gone needs no answer
}

// Close returns once no scrape reads the maps.
func (s *Server) Close() error {
	err := s.http.Close()
	s.turn <- struct{}{}
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}
