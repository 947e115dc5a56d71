package recording

import (
	"bytes"
	"cmp"
	"errors"
	"io"

	"github.com/ktrace/ktrace/runtime/event"
)

// A snapshot is some segments of a Flight, on their way to one file.
type snapshot struct {
	path     string
	header   Header
	segments []segment
	// since is the boot time of the first event that is wanted.
	since    uint64
	programs []*event.Program
	remarks  []event.Event
}

func (s *snapshot) write() (Stats, error) {
	file, err := Create(s.path)
	if err != nil {
		return Stats{}, err
	}
	w, err := NewWriter(file, s.header, nil)
	if err != nil {
		return Stats{}, errors.Join(err, file.Close())
	}
	// Each segment has its own copy of a schema. The file needs one, so that its readers know the records for alike.
	schemas := map[string]*event.Schema{}
	for _, segment := range s.segments {
		if err == nil && segment.end >= s.since {
			err = s.copy(w, segment.data, schemas)
		}
	}
	for _, program := range s.programs {
		err = cmp.Or(err, w.WriteProgram(program))
	}
	for _, remark := range s.remarks {
		err = cmp.Or(err, w.Write(remark))
	}
	err = cmp.Or(err, w.Close(), file.Sync(), file.Keep(), file.Close())
	return w.Stats(), err
}

func (s *snapshot) copy(w *Writer, data []byte, schemas map[string]*event.Schema) error {
	r, err := NewReader(bytes.NewReader(data))
	if err != nil {
		return err
	}
	w.names.live = r.Names()
	first := map[*event.Schema]*event.Schema{}
	for {
		e, err := r.Next()
		switch e := e.(type) {
		case *event.Record:
			if e.Time() < s.since {
				continue
			}
			if first[e.Schema] == nil {
				description, _ := e.Schema.MarshalBinary() // the Writer reports a failure
				schemas[string(description)] = cmp.Or(schemas[string(description)], e.Schema)
				first[e.Schema] = schemas[string(description)]
			}
			e.Schema = first[e.Schema]
		case *event.Map:
			if e.Time < s.since && !e.Final {
				continue
			}
		}
		if err == nil {
			err = w.Write(e)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
