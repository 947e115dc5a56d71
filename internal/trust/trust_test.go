package trust

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestPath(t *testing.T) {
	for _, c := range []struct {
		name                 string
		outer, inner         fs.FileMode
		wantPath, wantParent bool
	}{
		{"private", 0o755, 0o700, true, true},
		{"open to the group", 0o755, 0o770, false, false},
		{"open to all", 0o755, 0o707, false, false},
		{"inside an open folder", 0o777, 0o700, false, false},
		{"inside a sticky folder", 0o777 | fs.ModeSticky, 0o700, true, true},
		{"sticky itself", 0o755, 0o777 | fs.ModeSticky, false, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			outer := filepath.Join(privateDir(t), "outer")
			inner, link := filepath.Join(outer, "inner"), filepath.Join(privateDir(t), "link")
			must(t, os.MkdirAll(inner, 0o700))
			must(t, os.Chmod(outer, c.outer))
			must(t, os.Chmod(inner, c.inner))
			must(t, os.Symlink(inner, link))
			for _, path := range []string{inner, link} {
				if _, err := Path(path); (err == nil) != c.wantPath {
					t.Errorf("Path(%s): %v", path, err)
				}
				if _, err := Parent(path); (err == nil) != c.wantParent {
					t.Errorf("Parent(%s): %v", path, err)
				}
			}
		})
	}
}

func TestAnotherOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a folder away")
	}
	dir := privateDir(t)
	must(t, os.Chown(dir, 12345, 0))
	if _, err := Parent(dir); err == nil {
		t.Error("another user's folder was trusted")
	}
}

// privateDir is a temporary folder that is private whatever the umask.
func privateDir(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o700))
	return dir
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
