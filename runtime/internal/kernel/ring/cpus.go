package ring

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

const onlineList = "/sys/devices/system/cpu/online"

// OnlineCPUs lists the CPUs that can run code now.
func OnlineCPUs() ([]int, error) {
	text, err := os.ReadFile(onlineList)
	if err != nil {
		return nil, cannotList(err)
	}
	return parseCPUs(string(text))
}

func cannotList(err error) error { return fmt.Errorf("list the CPUs (is /sys mounted?): %w", err) }

// parseCPUs reads a list such as "0-3,8".
func parseCPUs(list string) ([]int, error) {
	var cpus []int
	for part := range strings.SplitSeq(strings.TrimSpace(list), ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 16)
		last, errLast := strconv.ParseUint(to, 10, 16)
		if errFirst != nil || errLast != nil || last < first {
			return nil, fmt.Errorf("%q is not a list of CPUs", list)
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, int(cpu))
		}
	}
	return cpus, nil
}
