package recording

import (
	"os"

	"github.com/ktrace/ktrace/internal/outfile"
)

// File is where a recording goes. Only its owner can read it, since it holds kernel addresses and traced data.
// If it replaces another it has a temporary name until Keep, so a run that fails to start costs no earlier file.
type File = outfile.File

// Create makes a file for path. A device or a pipe there, such as /dev/stdout, is not replaced but written to at once.
func Create(path string) (*File, error) { return outfile.Create(path, outfile.Recording) }

// Stream returns a File that writes to one that is open already, such as a pipe.
func Stream(file *os.File) *File { return outfile.Stream(file) }
