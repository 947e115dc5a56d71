package test

import (
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/unitindex"
	"github.com/ktrace/ktrace/test/internal/relay"
)

// A debugKernel is the 6.12 guest, with Debian's debug files of its kernel.
type debugKernel struct {
	*testing.T
	machine         *lazyGuest
	folder, vmlinux string
	random          *rand.Rand
}

// sweptModules are those whose debug files scripts/get-vmlinux keeps.
var sweptModules = []string{"brd", "loop", "dummy"}

// lineWorkload runs under a name of its own, by which both tracers know it.
const lineWorkload = `cp /bin/bash /tmp/subject; mkdir -p /tmp/place; cd /tmp/place
echo 'for i in 1 2 3; do echo "$i$i" >>file; read -r <file; exec 7<file 8>&7 7<&-; : </missing; test -d .; cd .; umask 02$i; kill -0 $$; done 2>/dev/null' >work.sh
`

// TestLinesInVmlinux is the sweep of make kernel-lines.
func TestLinesInVmlinux(t *testing.T) {
	k := debugKernel{t, &lazyGuest{kernel: "6.12"}, os.Getenv("KTRACE_DEBUG_KERNEL"), "", nil}
	if k.folder == "" {
		t.Skip("it takes a download of 1 GB: run make kernel-lines")
	}
	defer k.machine.close()
	k.vmlinux = filepath.Join(k.folder, "boot/vmlinux-"+strings.TrimSpace(k.shell("uname -r")))
	k.shell("modprobe -a " + strings.Join(sweptModules, " "))
	seed, _ := strconv.ParseUint(os.Getenv("RAPID_SEED"), 10, 64)
	for name, test := range map[string]func(debugKernel){"sites": attachOrRefuse, "values": agreeWithPerf, "errorigin": originHasLines} {
		t.Run(name, func(t *testing.T) {
			k.T, k.random = t, rand.New(rand.NewPCG(seed, 0))
			test(k)
		})
	}
}

// shell runs a command in the guest, where ktrace has the debug files, and returns all that it prints.
func (k debugKernel) shell(command string, args ...string) string {
	k.Helper()
	start := fmt.Sprintf("exec 2>&1; export XDG_CACHE_HOME=/tmp/cache; ktrace() { %q --debuginfo %q \"$@\"; }\n", binDir(k.T)+"/ktrace", k.folder)
	reply, err := k.machine.run(k.T, relay.Request{Args: append([]string{"/bin/bash", "-ec", start + command, "bash"}, args...), Dir: "/"})
	if must(k.T, err); reply.Status != 0 {
		k.Fatalf("%s: status %d\n%s", command, reply.Status, reply.Stdout)
	}
	return string(reply.Stdout)
}

// sample draws lines and inlined functions from a file by debug/dwarf, one from each of some units. It
// leaves out what more than a few units have, since each of its thousands of places would be probed.
func (k debugKernel) sample(path, prefix string, count int) (probes []string) {
	const few = 4
	file, err := elf.Open(path)
	must(k.T, err)
	defer file.Close()
	data, err := file.DWARF()
	must(k.T, err)
	functions, files := k.indexes(path)
	var units []*dwarf.Entry
	for reader := data.Reader(); ; reader.SkipChildren() {
		unit, err := reader.Next()
		if must(k.T, err); unit == nil {
			break
		}
		units = append(units, unit)
	}
	for len(probes) < count {
		unit, choices := units[k.random.IntN(len(units))], map[string]bool{}
		if len(probes)%3 == 0 {
			for _, name := range inlinedIn(k.T, data, unit) {
				choices[prefix+":"+name] = functions == nil || len(functions.Units(name)) <= few
			}
		} else if rows, _ := data.LineReader(unit); rows != nil {
			for row := new(dwarf.LineEntry); rows.Next(row) == nil; {
				if name := filepath.Clean(row.File.Name); row.IsStmt && !row.EndSequence && row.Line > 0 {
					choices[fmt.Sprintf("%s@%s:%d", prefix, name, row.Line)] = files == nil || len(files.Units(name)) <= few
				}
			}
		}
		maps.DeleteFunc(choices, func(probe string, isRare bool) bool { return !isRare || slices.Contains(probes, probe) })
		if len(choices) > 0 {
			probes = append(probes, slices.Sorted(maps.Keys(choices))[k.random.IntN(len(choices))])
		}
	}
	return probes
}

// indexes gives none for a module, which is small.
func (k debugKernel) indexes(path string) (functions, files unitindex.Index) {
	if path != k.vmlinux {
		return nil, nil
	}
	file, err := elffile.OpenPath(path)
	must(k.T, err)
	defer file.Close()
	parts, err := file.Parts()
	must(k.T, err)
	functions, err = unitindex.Functions(parts.Source())
	must(k.T, err)
	files, err = unitindex.Files(parts.Source())
	must(k.T, err)
	return functions, files
}

func inlinedIn(t *testing.T, data *dwarf.Data, unit *dwarf.Entry) (names []string) {
	reader, origins := data.Reader(), data.Reader()
	reader.Seek(unit.Offset)
	for {
		entry, err := reader.Next()
		if must(t, err); entry == nil || entry.Tag == dwarf.TagCompileUnit && entry.Offset != unit.Offset {
			return slices.Compact(slices.Sorted(slices.Values(names)))
		}
		if offset, has := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset); has && entry.Tag == dwarf.TagInlinedSubroutine {
			origins.Seek(offset)
			origin, err := origins.Next()
			must(t, err)
			if name, named := origin.Val(dwarf.AttrName).(string); named {
				names = append(names, name)
			}
		}
	}
}

var knownRefusal = regexp.MustCompile(`freed it after|does not allow (a probe|probes)|finds no instruction|no instruction that can have a probe|has no function .* of its own`)

// attachOrRefuse runs a workload with the probes on, and the guest has to survive that.
func attachOrRefuse(k debugKernel) {
	const inImage, inModule, batch = 270, 10, 30
	probes := k.sample(k.vmlinux, "kprobe", inImage)
	for _, module := range sweptModules {
		paths, _ := filepath.Glob(k.folder + "/lib/modules/*/kernel/drivers/*/" + module + ".ko")
		probes = append(probes, k.sample(paths[0], "kprobe:"+module, inModule)...)
	}
	attached, places, reasons := 0, 0, map[string]int{}
	for some := range slices.Chunk(probes, batch) {
		script := "config = { missing_probes = warn; probe_inline = 1 }\n" + strings.Join(some, " < out(args, locals) >\n") + " < out(args, locals) >"
		output := k.shell(lineWorkload+`ktrace -v --follow -c '/tmp/subject work.sh' -o /dev/null -e "$1"`, script)
		for i, probe := range some {
			sites := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(probe) + `: (\d+) attached`).FindStringSubmatch(output)
			refusal := regexp.MustCompile(fmt.Sprintf(`(?m)^stdin:%d:1: warning: .*`, i+2)).FindString(output)
			switch reason := knownRefusal.FindString(refusal); {
			case sites != nil:
				n, _ := strconv.Atoi(sites[1])
				attached, places = attached+1, places+n
			case reason != "":
				k.Log(probe, refusal)
				reasons[strings.Join(strings.Fields(reason)[:3], " ")]++
			default:
				k.Errorf("%s is neither attached nor refused for a good reason: %s", probe, refusal)
			}
		}
	}
	k.Logf("%d of %d are attached, at %d places; the others: %v", attached, len(probes), places, reasons)
	if attached < len(probes)*2/3 {
		k.Error("that is too few")
	}
	if log := k.shell("dmesg"); regexp.MustCompile(`WARNING:|BUG:|Oops`).MatchString(log) {
		k.Error("the kernel has complained:\n", log)
	}
}

// A comparedSite has, for each variable that both tracers can read there, its spelling in a script and its width in bits.
type comparedSite struct {
	probe       string
	definitions []string
	spellings   map[string]string
	widths      map[string]int
}

var (
	listedValue = regexp.MustCompile(`(?m)^    (?:[^/\n]*\* |(?:const )?[a-z_0-9]+ |(?:\w+ )*(?:int|char) )((?:locals\.)?(\w+))$`)
	// Of a longer DWARF expression perf reads only the first operation, which gives memory that is not the frame's, or another variable's slot.
	perfValue = regexp.MustCompile(` (\w+)=(%\w+|[+-]\d+\(%sp\)):[sux](\d+)`)
)

// askPerf returns false if perf cannot place the probe, or has no variable there in common with ktrace.
func (k debugKernel) askPerf(probe, listing string, number int) (site comparedSite, found bool) {
	site = comparedSite{probe, nil, map[string]string{}, map[string]int{}}
	place, variables := strings.TrimPrefix(probe, "kprobe@"), " $vars"
	if name, isInlined := strings.CutPrefix(probe, "kprobe:"); isInlined {
		place, variables = name, " $params"
	}
	output, err := exec.Command("perf", "probe", "-k", k.vmlinux, "-D", place+variables).Output()
	if err != nil {
		return site, false
	}
	ours := map[string]string{}
	for _, match := range listedValue.FindAllStringSubmatch(listing, -1) {
		ours[match[2]] = strings.Replace("args."+match[1], "args.locals.", "locals.", 1)
	}
	for line := range strings.Lines(string(output)) {
		definition := fmt.Sprintf("p:oracle/s%d_%d %s", number, len(site.definitions), strings.Fields(line)[1])
		for _, match := range perfValue.FindAllStringSubmatch(line, -1) {
			isShared := strings.Count(line, " "+match[1]+"=") > 1 || match[2][0] != '%' && strings.Count(line, "="+match[2]) > 1
			if name := match[1]; ours[name] != "" && !isShared {
				site.spellings[name] = ours[name]
				site.widths[name], _ = strconv.Atoi(match[3])
				definition += fmt.Sprintf(" %s=%s:x%s", name, match[2], match[3])
			}
		}
		site.definitions = append(site.definitions, definition)
	}
	return site, len(site.spellings) > 0
}

// agreeWithPerf has the kernel's own tracer read the variables where perf probe says that they are, in the same run as ktrace.
func agreeWithPerf(k debugKernel) {
	const wanted, least = 50, 20
	listing := k.shell(`ktrace -lv "$1"`, "kprobe:"+strings.Join(strings.Fields(`ksys_write ksys_read vfs_write vfs_read rw_verify_area do_sys_openat2
		build_open_flags do_filp_open path_openat alloc_fd do_dup2 ksys_dup3 do_fcntl vfs_statx generic_perform_write check_kill_permission`), "@*,kprobe:")+"@*")
	entries := strings.Split("\n"+listing, "\nkprobe")[1:]
	k.random.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
	inlined := k.shell(`ktrace -lv kprobe:file_ppos,kprobe:new_sync_write,kprobe:new_sync_read,kprobe:do_open,kprobe:find_next_fd,kprobe:open_last_lookups`)
	var sites []comparedSite
	var script, definitions strings.Builder
	for _, entry := range append(strings.Split("\n"+inlined, "\nkprobe")[1:], entries...) {
		site, found := k.askPerf("kprobe"+strings.Fields(entry)[0], entry, len(sites))
		if !found {
			continue
		}
		fmt.Fprintf(&script, `%s /comm == "subject"/ { printf("s%d_0:`, site.probe, len(sites))
		names, values := slices.Sorted(maps.Keys(site.spellings)), ""
		for _, name := range names {
			fmt.Fprintf(&script, " %s=0x%%lx", name)
			values += fmt.Sprintf(", (uint64)%s & %#x", site.spellings[name], uint64(1)<<site.widths[name]-1)
		}
		fmt.Fprintf(&script, "\\n\"%s) }\n", values)
		definitions.WriteString(strings.Join(site.definitions, "\n") + "\n")
		if sites = append(sites, site); len(sites) == wanted {
			break
		}
	}
	output := k.shell(lineWorkload+`cd /sys/kernel/tracing; test -e events || { mount -t tracefs tracefs .; cd "$PWD"; }
		while read -r line; do echo "$line" >>kprobe_events || true; done <<<"$2"
		echo 8000 >buffer_size_kb; echo 'comm == "subject"' >events/oracle/filter; echo 1 >events/oracle/enable
		(cd /tmp/place; ktrace -c '/tmp/subject work.sh' -e "config = { missing_probes = warn; probe_inline = 1 }"$'\n'"$1")
		echo 0 >events/oracle/enable; echo BY PERF; cat trace; : >kprobe_events`, script.String(), definitions.String())
	ours, theirs, _ := strings.Cut(output, "BY PERF")
	k.Log(regexp.MustCompile(`(?m)^s\d+_.*\n`).ReplaceAllString(ours, ""))
	agreeing, values := 0, 0
	for number, site := range sites {
		if compared := k.compareHits(site, hitsOf(ours, number), hitsOf(theirs, number)); compared > 0 {
			agreeing, values = agreeing+1, values+compared
		}
	}
	k.Logf("%d values agree, at %d sites of %d", values, agreeing, len(sites))
	if agreeing < least {
		k.Error("that is too few")
	}
}

func hitsOf(output string, site int) (hits []map[string]string) {
	for _, line := range regexp.MustCompile(fmt.Sprintf(`(?m)(^| )s%d_\d+:.*`, site)).FindAllString(output, -1) {
		values := map[string]string{}
		for _, match := range regexp.MustCompile(`(\w+)=(0x\w+)`).FindAllStringSubmatch(line, -1) {
			values[match[1]] = match[2]
		}
		hits = append(hits, values)
	}
	return hits
}

// compareHits counts the values that agree. perf can fire more often: it probes each statement of a line that has several.
func (k debugKernel) compareHits(site comparedSite, ours, theirs []map[string]string) (compared int) {
	if len(ours) != len(theirs) {
		report := k.Errorf
		if len(ours) > 0 && len(ours) < len(theirs) && len(site.definitions) > 1 {
			report = k.Logf
		}
		report("%s fired %d times, and %d under perf's %q", site.probe, len(ours), len(theirs), site.definitions)
		return 0
	}
	for i := range ours {
		for name, value := range theirs[i] {
			if compared++; ours[i][name] != value {
				k.Errorf("%s, hit %d: %s is %s, and %s by perf's %q", site.probe, i, name, ours[i][name], value, site.definitions)
				return 0
			}
		}
	}
	return compared
}

func originHasLines(k debugKernel) {
	output := k.shell(`ktrace tool errorigin mkdir do_mkdirat,filename_create --follow -c 'mkdir /dev'
		ktrace tool errorigin ioctl lo_ioctl,loop_get_status --follow -c 'perl -e "open(D, q(/dev/loop0)); ioctl(D, 0x4c05, $status)"'`)
	for _, frame := range []string{`do_mkdirat\+\d+@fs/namei.c:\d+`, `lo_ioctl\+\d+@drivers/block/loop.c:\d+`} {
		if !regexp.MustCompile(frame).MatchString(output) {
			k.Errorf("no frame matches %s:\n%s", frame, output)
		}
	}
}
