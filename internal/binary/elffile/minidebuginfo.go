package elffile

import (
	"bytes"
	"io"

	"github.com/mikelolasagasti/xz"
)

// miniDebugInfo returns the ELF file in .gnu_debugdata, or nil. On Fedora and RHEL it has the functions that .dynsym lacks.
func (h *headers) miniDebugInfo() *headers {
	const largest = 64 << 20 // both of the dictionary and of the file
	packed := h.content(".gnu_debugdata", largest)
	if packed == nil {
		return nil
	}
	unpacker, err := xz.NewReader(bytes.NewReader(packed), largest)
	if err != nil {
		return nil
	}
	data, err := io.ReadAll(io.LimitReader(unpacker, largest))
	if err != nil {
		return nil
	}
	mini, err := readHeaders(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil
	}
	return mini
}
