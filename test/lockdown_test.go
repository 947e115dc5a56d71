package test

import (
	"os"
	"testing"
)

// TestLockdown has a guest of its own, since a kernel never leaves lockdown.
func TestLockdown(t *testing.T) {
	if testing.Short() {
		t.Skip("-short leaves out the guests")
	}
	machine := &lazyGuest{kernel: "6.12"}
	defer machine.close()
	self, err := os.Executable()
	must(t, err)
	machine.runTests(t, self, ".", "^TestHost$", scriptVariable+"=testdata/lockdown.txtar")
}
