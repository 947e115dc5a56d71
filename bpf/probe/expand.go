package probe

import (
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/internal/lazy"
)

var parameterReference = lazy.Regexp(`\$([0-9]+|\{[\w-]+\})`)

// Expand puts positional parameters in place of $1, $2, … and options in place
// of ${name}. A value that lists names with commas between them gives one
// pattern for each name. A parameter that was not given is empty or, inside quotes, is a part of the name.
func Expand(text string, parameters []string, options map[string]string) []string {
	if !strings.Contains(text, "$") {
		return []string{text}
	}
	patterns, done := []string{""}, 0
	for _, at := range parameterReference().FindAllStringIndex(text, -1) {
		name := text[at[0]+1 : at[1]]
		value := options[strings.Trim(name, "{}")]
		if n, err := strconv.Atoi(name); err == nil && n >= 1 && n <= len(parameters) {
			value = parameters[n-1]
		} else if err == nil && strings.Count(text[:at[0]], `"`)%2 == 1 {
			continue
		}
		var longer []string
		for _, start := range patterns {
			for _, choice := range withClasses(Split(value, ','), strings.Contains(text, SyscallCategory+":sys_")) {
				longer = append(longer, start+text[done:at[0]]+strings.TrimSpace(choice))
			}
		}
		patterns, done = longer, at[1]
	}
	for i := range patterns {
		patterns[i] += text[done:]
	}
	return patterns
}
