package trace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
)

// pcapFiles holds the files that a script writes packets to, by path.
type pcapFiles map[string]*os.File

// openPcapFiles makes each file, so that a run without packets leaves one that says so.
func openPcapFiles(manifest *object.Manifest, opened *closers) (pcapFiles, error) {
	const inNanoseconds, version, longest, rawIP = 0xa1b23c4d, 4<<16 | 2, 1 << 18, 101
	files := pcapFiles{}
	for _, record := range manifest.Records {
		if record.Action != object.Packet || files[record.Format] != nil {
			continue
		}
		file, err := os.OpenFile(record.Format, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err == nil {
			opened.add(file)
			err = binary.Write(file, binary.LittleEndian, []uint32{inNanoseconds, version, 0, 0, longest, rawIP})
		}
		if err != nil {
			return nil, manifest.Sources.Errorf(record.Span, "cannot write the packets to %q: %v", record.Format, errors.Unwrap(err))
		}
		files[record.Format] = file
	}
	return files, nil
}

func (files pcapFiles) write(record *event.Record, clock event.Clock) error {
	fields, at := record.Fields(), clock.Time(record.Time())
	data := fields.Member(0).Bytes().Data
	length := max(fields.Member(1).Int(), int64(len(data)))
	entry, _ := binary.Append(nil, binary.LittleEndian, []uint32{uint32(at.Unix()), uint32(at.Nanosecond()), uint32(len(data)), uint32(length)}) // it has a fixed size
	if _, err := files[string(record.Schema.Format)].Write(append(entry, data...)); err != nil {
		return fmt.Errorf("cannot write a packet: %w", err)
	}
	return nil
}
