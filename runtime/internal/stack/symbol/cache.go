package symbol

import (
	"sync"
	"sync/atomic"
)

// tableCache holds the tables that have been read, and evicts the least recently used when they grow too large.
type tableCache struct {
	options Options
	warner  warner
	// hurry is set while waiting for a download would cost events.
	hurry atomic.Bool

	mu      sync.Mutex
	entries map[evictable]*cacheEntry
	total   int
	clock   uint64
}

// An evictable is tables that can be read again.
type evictable interface {
	memoryUse() int
	unload()
}

type cacheEntry struct {
	bytes    int
	lastUsed uint64
}

// maxCache is the memory for all tables. The one in use may take more.
const maxCache = 256 << 20

// touch takes note that tables have been used and may have grown.
func (c *tableCache) touch(used evictable) {
	if c.entries == nil {
		c.entries = map[evictable]*cacheEntry{}
	}
	current := c.entries[used]
	if current == nil {
		current = &cacheEntry{}
		c.entries[used] = current
	}
	c.clock++
	bytes := used.memoryUse()
	c.total += bytes - current.bytes
	*current = cacheEntry{bytes, c.clock}
	for c.total > maxCache && len(c.entries) > 1 {
		oldest := used
		for other, entry := range c.entries {
			if entry.lastUsed < c.entries[oldest].lastUsed {
				oldest = other
			}
		}
		c.evict(oldest)
	}
}

func (c *tableCache) evict(tables evictable) {
	if entry := c.entries[tables]; entry != nil {
		c.total -= entry.bytes
		delete(c.entries, tables)
		tables.unload()
	}
}
