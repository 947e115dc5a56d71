package maps

import (
	"errors"
	"reflect"
	"unsafe"

	"github.com/cilium/ebpf"
)

// One system call reads about batchBytes, and at most maxBatch elements.
const batchBytes, maxBatch = 256 << 10, 4096

// readBatches shows a whole map through system calls, which is for when no probe is live. An element is valid only during the call.
func (t *table) readBatches(visit func(element)) error {
	const longestBucket = 64 // a batch must hold a whole hash bucket
	m := t.kernel
	keySize, valueSize := int(m.KeySize()), int(m.ValueSize())
	count := min(max(batchBytes/(keySize+valueSize), longestBucket), maxBatch, int(m.MaxEntries())+1)
	keys, values := make([]byte, count*keySize), make([]byte, count*valueSize)
	var cursor ebpf.MapBatchCursor
	for first, done := true, false; !done; first = false {
		n, err := m.BatchLookup(&cursor, arrays(keys, keySize).Interface(), arrays(values, valueSize).Interface(), nil)
		if done = errors.Is(err, ebpf.ErrKeyNotExist); err != nil && !done {
			return err
		}
		// The system call locks each bucket, which makes it less than half as fast as the walker. That repays its loading on a large map.
		if first && !done && t.walker.readStill(t.fence, visit) {
			return nil
		}
		for i := range n {
			visit(element{Key: keys[i*keySize:][:keySize], Value: values[i*valueSize:][:valueSize]})
		}
	}
	return nil
}

func deleteBatch(m *ebpf.Map, elements *arena) error {
	keys := make([]byte, 0, elements.len()*int(m.KeySize()))
	for e := range elements.all {
		keys = append(keys, e.Key...)
	}
	_, err := m.BatchDelete(arrays(keys, int(m.KeySize())).Interface(), nil)
	if !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	// An LRU map has evicted one of them, and that ended the batch.
	for e := range elements.all {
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
