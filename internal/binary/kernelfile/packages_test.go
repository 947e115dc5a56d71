package kernelfile

import (
	"strings"
	"testing"
)

func TestInstallation(t *testing.T) {
	for system, want := range map[string]string{
		"ID=debian\n": "apt install linux-image-6.8.0-1-default-dbg",
		"ID=linuxmint\nID_LIKE=\"ubuntu debian\"\n":      "apt install linux-image-6.8.0-1-default-dbgsym with the ddebs archive enabled",
		"ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n": "dnf debuginfo-install kernel-6.8.0-1-default",
		"ID=opensuse-leap\nID_LIKE=\"suse opensuse\"":    "zypper install kernel-default-debuginfo",
		"": "the debug package of kernel 6.8.0-1-default",
	} {
		if got := installation(system, "6.8.0-1-default"); !strings.HasSuffix(got, want) {
			t.Errorf("%q: got %q, want %q", system, got, want)
		}
	}
}
