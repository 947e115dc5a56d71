package kernelfile

import (
	"os"
	"strings"
)

// NotFoundError says that the running kernel, or one of its modules, has no debug file here.
type NotFoundError struct {
	// Module is empty for the kernel's image.
	Module string
	// Rejected, if set, says why a file that was found does not serve.
	Rejected error
}

func (e *NotFoundError) Error() string {
	text := "the kernel's debug information is not installed"
	if e.Module != "" {
		text = "the debug information of the module " + e.Module + " is not installed"
	}
	if e.Rejected != nil {
		text += " (" + e.Rejected.Error() + ")"
	}
	return text
}

// Hint says how to get the file on this distribution.
func (e *NotFoundError) Hint() string {
	system, _ := os.ReadFile("/etc/os-release") // then the advice is general
	otherwise := "name the file with --vmlinux"
	if e.Module != "" {
		otherwise = "name the folder of " + e.Module + ".ko with --debuginfo"
	}
	return installation(string(system), Release()) + ", " + otherwise + ", or set DEBUGINFOD_URLS"
}

// installation takes the text of os-release.
func installation(system, release string) string {
	fields := map[string]string{}
	for line := range strings.Lines(system) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		fields[key] = strings.Trim(value, `"'`)
	}
	for family := range strings.FieldsSeq(fields["ID"] + " " + fields["ID_LIKE"]) {
		switch family {
		case "debian":
			return "run apt install linux-image-" + release + "-dbg"
		case "ubuntu":
			return "run apt install linux-image-" + release + "-dbgsym with the ddebs archive enabled"
		case "fedora", "rhel", "centos", "amzn":
			return "run dnf debuginfo-install kernel-" + release
		case "suse", "opensuse", "sles":
			return "run zypper install kernel-" + release[strings.LastIndex(release, "-")+1:] + "-debuginfo"
		case "arch":
			return "run pacman -S linux-headers"
		}
	}
	return "install the debug package of kernel " + release
}
