package find

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// A programFile is a file, by the name that the user knows and by the path that opens it here.
type programFile struct{ shown, path string }

// processes lists those that the script is about. The pid 0 stands for the whole system.
func (ps *Programs) processes() ([]int, error) {
	if ps.options.Within != nil {
		return ps.options.Within()
	}
	if ps.options.PID != 0 && !proc.Exists(ps.options.PID) {
		return nil, fmt.Errorf("there is no process %d", ps.options.PID)
	}
	return []int{ps.options.PID}, nil
}

// locate finds the files that a probe's target stands for.
func (ps *Programs) locate(target string) (found []programFile) {
	pids, _ := ps.within() // userSites tells of it
	for _, pid := range pids {
		found = append(found, ps.locateFor(pid, target)...)
	}
	return distinct(found)
}

func (ps *Programs) locateFor(pid int, target string) []programFile {
	root := rootOf(pid)
	switch {
	case target == "*":
		return ps.filesInUse(pid)
	case !strings.Contains(target, "/"):
		return locateName(pid, root, target)
	case !filepath.IsAbs(target):
		root = ""
	}
	file, member, inArchive := strings.Cut(target, "!/")
	names := []string{file}
	if probe.IsGlob(file) {
		names, _ = filepath.Glob(root + file) // a malformed glob matches nothing
	}
	var found []programFile
	for _, name := range names {
		if name = strings.TrimPrefix(name, root); strings.HasPrefix(file, "./") && !strings.HasPrefix(name, "./") { // Glob cleans it
			name = "./" + name
		}
		path, ok := proc.Resolve(root, name)
		if !ok && strings.HasPrefix(name, "/proc/") {
			path, ok = proc.Resolve("", name)
		}
		if running, replaced := replacedIn(pid, name); replaced {
			path, ok = running, true
		}
		if inArchive {
			name, path = name+"!/"+member, path+"!/"+member
		}
		if ok {
			found = append(found, programFile{name, path})
		}
	}
	return distinct(found)
}

// replacedIn returns the path of the file that a process runs code from, if that has had a name and has lost it.
func replacedIn(pid int, name string) (path string, is bool) {
	if pid == 0 {
		return "", false
	}
	name, _ = filepath.Abs(name) // without a working folder it is no mapping's
	if resolved, ok := proc.Resolve(rootOf(pid), name); ok {
		resolved, _ = filepath.EvalSymlinks(resolved)
		name = cmp.Or(strings.TrimPrefix(resolved, rootOf(pid)), name)
	}
	thread := proc.LiveThread(pid)
	for _, m := range proc.CodeMappings(thread) {
		if mapped, deleted := m.Name(); deleted && mapped == name {
			return m.Link(thread), true
		}
	}
	return "", false
}

// locateName finds a bare name: among what the process has loaded, as a library, on PATH, or in the working folder.
func locateName(pid int, root, name string) []programFile {
	named := func(file string) bool {
		return probe.Match(name, file) || probe.Match(name+".so*", file) || probe.Match(name+"-?.*so*", file)
	}
	found := slices.DeleteFunc(mappedFiles(pid), func(l programFile) bool { return !named(filepath.Base(l.shown)) })
	if len(found) > 0 {
		return found
	}
	var candidates []string
	if strings.HasPrefix(name, "lib") {
		candidates = libraries(root, named)
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		programs, _ := filepath.Glob(filepath.Join(root, dir, name)) // a malformed glob matches nothing
		for _, program := range programs {
			candidates = append(candidates, strings.TrimPrefix(program, root))
		}
	}
	for _, candidate := range candidates {
		if path, ok := proc.Resolve(root, candidate); ok {
			found = append(found, programFile{candidate, path})
		}
	}
	if path, ok := proc.Resolve("", name); ok {
		found = append(found, programFile{name, path})
	}
	if len(found) == 0 && !probe.IsGlob(name) && !strings.HasPrefix(name, "lib") {
		return locateName(pid, root, "lib"+name)
	}
	if !probe.IsGlob(name) {
		return found[:min(len(found), 1)]
	}
	return distinct(found)
}

// distinct keeps one name of each file, so that no probe is set twice.
func distinct(locations []programFile) []programFile {
	type identity struct {
		device, inode uint64
		changed       unix.Timespec
	}
	seen := map[identity]bool{}
	return slices.DeleteFunc(locations, func(l programFile) bool {
		var info unix.Stat_t
		if unix.Stat(l.path, &info) != nil {
			return false
		}
		id := identity{info.Dev, info.Ino, info.Ctim}
		// Each container of an image has a device of its own, and a probe goes into the one file under them.
		var system unix.Statfs_t
		if unix.Statfs(l.path, &system) == nil && system.Type == unix.OVERLAYFS_SUPER_MAGIC {
			id.device, id.inode = 0, uint64(uint32(info.Ino))
		}
		known := seen[id]
		seen[id] = true
		return known
	})
}

// libraries lists the libraries with a name, as the dynamic linker would find them: from its cache first.
func libraries(root string, named func(string) bool) (paths []string) {
	const largestCache = 16 << 20
	if path, ok := proc.Resolve(root, "/etc/ld.so.cache"); ok {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() <= largestCache {
			cache, _ := os.ReadFile(path) // the usual folders are searched anyway
			paths = parseLinkerCache(cache)
		}
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return !named(filepath.Base(path)) })
	if len(paths) > 0 {
		return paths
	}
	own := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[probe.Host().Name] + "-linux-*"
	for _, dir := range []string{"/lib/" + own, "/usr/lib/" + own, "/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/local/lib"} {
		files, _ := filepath.Glob(root + dir + "/lib*.so*")
		slices.Reverse(files) // libc.so.6 before libc.so, which is a linker script
		for _, file := range files {
			if named(filepath.Base(file)) {
				paths = append(paths, strings.TrimPrefix(file, root))
			}
		}
	}
	return paths
}

// parseLinkerCache returns the paths of the 64-bit libraries in glibc's ld.so.cache.
func parseLinkerCache(cache []byte) (paths []string) {
	const headerSize, entrySize = 48, 24
	wanted := map[string]byte{"amd64": 0x03, "arm64": 0x0a}[probe.Host().Name]
	start := bytes.Index(cache, []byte("glibc-ld.so.cache1.1"))
	if start < 0 || len(cache)-start < headerSize {
		return nil
	}
	cache = cache[start:]
	count := min(int(binary.LittleEndian.Uint32(cache[20:])), (len(cache)-headerSize)/entrySize)
	for i := range count {
		entry := cache[headerSize+i*entrySize:]
		if at := int(binary.LittleEndian.Uint32(entry[8:])); entry[1] == wanted && at < len(cache) {
			paths = append(paths, unix.ByteSliceToString(cache[at:min(at+unix.PathMax, len(cache))]))
		}
	}
	return paths
}

// filesInUse lists the code of a process or of the script's command, or else of every process.
func (ps *Programs) filesInUse(pid int) (found []programFile) {
	if pid != 0 {
		return mappedFiles(pid)
	}
	if path, err := exec.LookPath(ps.options.Command); err == nil {
		found = append(found, programFile{path, path})
		if program, err := ps.open(path); err == nil {
			for _, name := range program.file.Libraries() {
				found = append(found, ps.locate(name)...)
			}
		}
		return distinct(found)
	}
	for _, pid := range proc.All() {
		found = append(found, mappedFiles(pid)...)
	}
	return distinct(found)
}

// WithLibraries returns the paths of programs, which are named as in a probe, and of all the libraries that they need.
func (ps *Programs) WithLibraries(programs []string) (paths []string) {
	const maxFiles = 256
	names := slices.Clone(programs)
	for i := 0; i < min(len(names), maxFiles); i++ {
		for _, at := range ps.locate(names[i]) {
			program, err := ps.open(at.path)
			if err != nil || slices.Contains(paths, at.path) {
				continue
			}
			paths = append(paths, at.path)
			for _, library := range program.file.Libraries() {
				library = ps.besideProgram(program.file, at.path, library)
				if !slices.Contains(names, library) && !probe.IsGlob(library) {
					names = append(names, library)
				}
			}
		}
	}
	return paths
}

// besideProgram returns the path of a library in a folder that the program or the command's environment names for it, or else the library's name.
func (ps *Programs) besideProgram(program *elffile.File, path, library string) string {
	path, _ = filepath.EvalSymlinks(path) // it has just been opened
	folders := program.LibraryFolders(filepath.Dir(path))
	if ps.options.Command != "" {
		folders = append(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), folders...)
	}
	for _, folder := range folders {
		file, _ := filepath.Abs(filepath.Join(folder, library)) // without a working folder there is no such file
		if _, err := os.Stat(file); err == nil {
			return file
		}
	}
	return library
}

// mappedFiles lists the files that a process runs code from. The pid 0 has none.
func mappedFiles(pid int) (found []programFile) {
	pid = proc.LiveThread(pid)
	root := proc.RootPath(pid)
	for _, m := range proc.CodeMappings(pid) {
		name, deleted := m.Name()
		if !strings.HasPrefix(name, "/") {
			continue
		}
		path, ok := proc.Resolve(root, name)
		if deleted || !ok {
			path = m.Link(pid)
		}
		found = append(found, programFile{name, path})
	}
	return distinct(found)
}

// rootOf returns the prefix that leads to the files of a process.
func rootOf(pid int) string {
	if pid == 0 {
		return ""
	}
	return proc.RootPath(proc.LiveThread(pid))
}
