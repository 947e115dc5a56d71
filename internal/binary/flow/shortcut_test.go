package flow

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	emulatedText = regexp.MustCompile(`^(push +%r\w+|nop|(bnd |cs |ds |addr32 )*(j[a-z]+(,p[tn])?|call) +[0-9a-f]+( <.*)?)$`)
	idleText     = regexp.MustCompile(`^(endbr64|(data16 |cs )*nop[wl]?\b.*|xchg +%ax,%ax)$`)
	growingText  = regexp.MustCompile(`^(sub|add) +\$0x([0-9a-f]+),%rsp$`)
	testingText  = regexp.MustCompile(`^(cmp|test) +[^():]*,%\w+$`)
	settingText  = regexp.MustCompile(`^(?:lea +\S+|(?:mov\w*|add|sub|adc|sbb|and|or|xor|sh[lr]|sa[lr]|ro[lr]|rc[lr]) +(?:[$%]\w+)?),?%(?:[re]?([abcd]x|[sd]i)|(r\d+)[dw]?)$`)
)

// faultOf holds a shortcut to objdump's text of the instructions, and to the targets of all jumps in the file.
func faultOf(s Shortcut, start uint64, listing map[uint64]listed, targets map[uint64]bool) string {
	textAt := func(address uint64) string {
		text, _, _ := strings.Cut(listing[address].text, "#")
		return strings.TrimSpace(text)
	}
	var grown int64
	for address := start; address < start+s.Passed; {
		text, changed := textAt(address), []string{"flags"}
		if match := growingText.FindStringSubmatch(text); match != nil {
			size, _ := strconv.ParseUint(match[2], 16, 64)
			grown += int64(size) * map[string]int64{"sub": 1, "add": -1}[match[1]]
		} else if match := settingText.FindStringSubmatch(text); match != nil {
			changed = append(changed, match[1]+match[2])
		} else if idleText.MatchString(text) {
			changed = nil
		} else if !testingText.MatchString(text) {
			return "it passes " + text
		}
		for _, register := range changed {
			if !slices.Contains(s.Overwritten, register) {
				return fmt.Sprintf("%s changes %s", text, register)
			}
		}
		if address += uint64(listing[address].length); targets[address] {
			return fmt.Sprintf("a jump goes to %#x", address)
		}
	}
	switch text := textAt(start + s.Passed); {
	case !emulatedText.MatchString(text), s.Calls != strings.Contains(text, "call "):
		return "it ends at " + text
	case grown != s.Grown:
		return fmt.Sprint("the stack grows by ", grown)
	}
	return ""
}
