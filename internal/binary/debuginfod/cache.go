package debuginfod

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ktrace/ktrace/internal/cache"
)

// cacheDir returns "" if there is no cache that only this user can write to.
func cacheDir() string {
	dir := os.Getenv("DEBUGINFOD_CACHE_PATH")
	if home, err := os.UserHomeDir(); dir == "" && err == nil {
		if _, err := os.Stat(home + "/.debuginfod_client_cache"); err == nil {
			dir = home + "/.debuginfod_client_cache"
		}
	}
	if base, err := os.UserCacheDir(); dir == "" && err == nil {
		dir = filepath.Join(base, "debuginfod_client")
	}
	if dir == "" {
		return ""
	}
	dir, _ = cache.MakePrivate(dir)
	return dir
}

// control reads one of the cache's settings, and makes its file if there is none.
func control(dir, name string, usual time.Duration) time.Duration {
	path := filepath.Join(dir, name)
	text, err := os.ReadFile(path)
	if err != nil {
		_ = os.WriteFile(path, strconv.AppendInt(nil, int64(usual.Seconds()), 10), 0o600) // the usual value holds without it
	}
	seconds, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32)
	if err != nil {
		return usual
	}
	return time.Duration(seconds) * time.Second
}

// prune removes what has not been read for long, if that is due. What it cannot remove waits for the next time.
func prune(dir string) {
	const day, marker = 24 * time.Hour, "cache_clean_interval_s"
	interval := control(dir, marker, day)
	if info, err := os.Stat(filepath.Join(dir, marker)); err != nil || time.Since(info.ModTime()) < interval {
		return
	}
	_ = os.Chtimes(filepath.Join(dir, marker), time.Time{}, time.Now())
	oldest := time.Now().Add(-control(dir, "max_unused_age_s", 7*day))
	builds, _ := os.ReadDir(dir)
	for _, build := range builds {
		if _, err := hex.DecodeString(build.Name()); err != nil || !build.IsDir() {
			continue
		}
		folder := filepath.Join(dir, build.Name())
		files, _ := os.ReadDir(folder)
		for _, file := range files {
			var stat syscall.Stat_t
			if path := filepath.Join(folder, file.Name()); syscall.Lstat(path, &stat) == nil && time.Unix(stat.Atim.Unix()).Before(oldest) {
				_ = os.Remove(path)
			}
		}
		_ = os.Remove(folder) // if it is empty
	}
}
