package probe

import "strings"

// IsGlob reports whether text holds a wildcard.
func IsGlob(text string) bool { return strings.ContainsAny(text, "*?") }

// Match reports whether name fits glob, in which * stands for any run of bytes and ? for one.
func Match(glob, name string) bool {
	g, n := 0, 0
	star, resume := -1, 0
	for n < len(name) {
		switch {
		case g < len(glob) && glob[g] == '*':
			star, resume = g, n
			g++
		case g < len(glob) && (glob[g] == '?' || glob[g] == name[n]):
			g++
			n++
		case star >= 0:
			resume++
			g, n = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(glob[g:], "*") == ""
}
