package unwind

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"strconv"
	"sync"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/cache"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
)

// fileKey is a digest of what tells one content of a file from all others: its device,
// inode, size and time of last change. The probes work it out from the inode, and ktrace
// from stat. On overlayfs and btrfs the two differ, so a table has both.
type fileKey uint64

// mix is kt_mix.
func (k fileKey) mix(word uint64) fileKey {
	k = (k ^ fileKey(word)) * 0x9e3779b97f4a7c15
	k = (k ^ k>>32) * 0xd6e8feb86659fd93
	return k ^ k>>32
}

// loader builds the tables of files. It is safe for concurrent use.
type loader struct {
	store *store
	// seed keeps a file's owner from giving it another file's key. Alone, it is the key of the vDSO.
	seed         fileKey
	debugDirs    []string
	interpreters *interp.Set
	building     singleflight.Group

	mu sync.Mutex
	// builds holds what the interpreters have said of each file.
	builds map[fileKey]uint32
}

var diskCache = cache.Folder{Name: "unwind", Limit: 256 << 20}

var errChanged = errors.New("the file has changed, or has been closed")

func (l *loader) keyOf(code symbol.Code) (fileKey, error) { return l.keyWith(code, nil) }

// keyWith takes the inode that is given, if any, in place of stat's.
func (l *loader) keyWith(code symbol.Code, node *inode) (fileKey, error) {
	if code.File == nil {
		return l.seed, nil
	}
	var stat unix.Statx_t
	if err := unix.Statx(int(code.File.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS, &stat); err != nil {
		return 0, err
	}
	if node == nil {
		node = &inode{uint64(stat.Dev_major)<<proc.MinorBits | uint64(stat.Dev_minor), stat.Ino}
	}
	return l.seed.mix(node.Device).mix(node.Number).mix(stat.Size).mix(uint64(stat.Ctime.Sec)<<30 | uint64(stat.Ctime.Nsec)), nil
}

// load makes sure that the store has the table of a file, or of the vDSO if there is no file.
func (l *loader) load(code symbol.Code) (fileKey, error) {
	key, err := l.keyOf(code)
	if err != nil || l.store.has(key) {
		return key, err
	}
	_, err, _ = l.building.Do(strconv.FormatUint(uint64(key), 16), func() (any, error) { return nil, l.build(key, code) })
	return key, err
}

func (l *loader) build(key fileKey, code symbol.Code) error {
	var info *elffile.UnwindInfo
	file, err := code.Open(elffile.Options{DebugDirs: l.debugDirs})
	if err == nil {
		defer file.Close()
		info = file.UnwindInfo()
	}
	// A read that failed looks like a file that lacks a table, and that verdict would last.
	if code.File != nil && !code.File.Unchanged() {
		return errChanged
	}
	if info == nil {
		l.store.addNone(key)
		return nil
	}
	digest := info.Digest()
	var interpreter uint32
	if l.interpreters.Serves() {
		interpreter = l.recognize(key, file)
	}
	identity := sha256.Sum256(binary.NativeEndian.AppendUint32(digest[:], interpreter))
	if l.store.share(key, identity) {
		return nil
	}
	parse := func() ([]byte, error) {
		rows, rules := info.Rows()
		return newTable(rows, rules, file.CodeSegments()).bytes(), nil
	}
	// Parsing a small file is quicker than the disk.
	const worthCaching = 16 << 10
	var data []byte
	if info.Size() < worthCaching {
		data, err = parse()
	} else {
		data, err = diskCache.Get([]string{tableFormat, file.BuildID, string(digest[:])}, parse)
	}
	if err != nil {
		return err
	}
	t := tableOf(data)
	t[tableInterpreter] = interpreter
	return l.store.add(key, identity, t)
}
