package trace

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/outfile"
	"github.com/ktrace/ktrace/runtime/event"
)

// pcapFiles holds the files that a script writes packets to, by path.
type pcapFiles map[string]*outfile.File

// openPcapFiles makes each file, so that a run without packets leaves one that says so.
func openPcapFiles(manifest *object.Manifest, opened *closers) (pcapFiles, error) {
	files := pcapFiles{}
	for _, record := range manifest.Records {
		if record.Action != object.Packet || files[record.Format] != nil {
			continue
		}
		file, err := outfile.Create(record.Format, outfile.Other)
		if err != nil {
			return nil, manifest.Sources.Errorf(record.Span, "cannot write the packets: %v", err)
		}
		opened.add(file)
		files[record.Format] = file
	}
	return files, nil
}

// begin gives each file its header, and its name.
func (files pcapFiles) begin() (err error) {
	const inNanoseconds, version, longest, rawIP = 0xa1b23c4d, 4<<16 | 2, 1 << 18, 101
	for _, file := range files {
		err = cmp.Or(err, binary.Write(file, binary.LittleEndian, []uint32{inNanoseconds, version, 0, 0, longest, rawIP}), file.Keep())
	}
	return err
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
