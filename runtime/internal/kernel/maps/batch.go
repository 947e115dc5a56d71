package maps

import (
	"errors"
	"reflect"
	"unsafe"

	"github.com/cilium/ebpf"
)

// batchBytes is about how much one system call reads.
const batchBytes = 256 << 10

// readBatches reads a whole map through system calls, which is for when no probe is live.
func (t *table) readBatches() ([]element, error) {
	const longestBucket = 64 // a batch must hold a whole hash bucket
	m := t.kernel
	keySize, valueSize := int(m.KeySize()), int(m.ValueSize())
	count := min(max(batchBytes/(keySize+valueSize), longestBucket), int(m.MaxEntries())+1)
	keys, values := make([]byte, count*keySize), make([]byte, count*valueSize)
	read := t.walker.newArena()
	var cursor ebpf.MapBatchCursor
	for done := false; !done; {
		n, err := m.BatchLookup(&cursor, arrays(keys, keySize).Interface(), arrays(values, valueSize).Interface(), nil)
		if done = errors.Is(err, ebpf.ErrKeyNotExist); err != nil && !done {
			return nil, err
		}
		read.add(n, func(i int) element {
			return element{Key: keys[i*keySize:][:keySize], Value: values[i*valueSize:][:valueSize]}
		})
	}
	return read.elements(), nil
}

func deleteBatch(m *ebpf.Map, elements []element) error {
	if len(elements) == 0 {
		return nil
	}
	keys := make([]byte, 0, len(elements)*int(m.KeySize()))
	for _, e := range elements {
		keys = append(keys, e.Key...)
	}
	_, err := m.BatchDelete(arrays(keys, int(m.KeySize())).Interface(), nil)
	if !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	// An LRU map has evicted one of them, and that ended the batch.
	for _, e := range elements {
		if err := m.Delete(e.Key); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return err
		}
	}
	return nil
}

// arrays views bytes as a [][size]byte, since the batch calls count a slice's elements.
func arrays(bytes []byte, size int) reflect.Value {
	return reflect.SliceAt(reflect.ArrayOf(size, reflect.TypeFor[byte]()), unsafe.Pointer(&bytes[0]), len(bytes)/size)
}
