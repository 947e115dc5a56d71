package recording

import (
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/runtime/internal/format/zone"
)

// Header describes the run that a recording comes from.
type Header struct {
	// Tracer names the program that made the recording, with its version.
	Tracer  string    `json:"tracer,omitempty"`
	Command []string  `json:"command,omitempty"`
	Started time.Time `json:"started"`
	// Zone is the host's time zone, in which a live run prints.
	Zone Zone `json:"zone,omitempty"`
	Host Host `json:"host"`
	// Sources holds the script first, then what it imports.
	Sources []Source `json:"sources,omitempty"`
}

// Host describes a machine and its kernel.
type Host struct {
	Name          string `json:"name"`
	Arch          string `json:"arch"`
	CPUs          int    `json:"cpus"`
	Kernel        string `json:"kernel"`
	KernelVersion string `json:"kernel_version"`
	KernelBuildID string `json:"kernel_build_id,omitempty"`
}

// Source is one file of a script.
type Source struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// NewHeader describes a run that starts now, on this machine.
func NewHeader() Header {
	var system unix.Utsname
	_ = unix.Uname(&system)                      // fails only on a bad pointer
	notes, _ := os.ReadFile("/sys/kernel/notes") // without them there is no build id
	now := time.Now()
	return Header{
		Started: now.UTC(),
		Zone:    ZoneAround(now.In(zone.Local())),
		Host: Host{
			Name:          unix.ByteSliceToString(system.Nodename[:]),
			Arch:          unix.ByteSliceToString(system.Machine[:]),
			CPUs:          runtime.NumCPU(),
			Kernel:        unix.ByteSliceToString(system.Release[:]),
			KernelVersion: unix.ByteSliceToString(system.Version[:]),
			KernelBuildID: elffile.BuildID(notes),
		},
	}
}
