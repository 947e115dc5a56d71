// Package words searches and shortens lists of names. Tables write those as one string, with spaces between the names.
package words

import (
	"fmt"
	"slices"
	"strings"
)

// Has reports whether a list has a word.
func Has(fields, word string) bool {
	for w := range strings.FieldsSeq(fields) {
		if w == word {
			return true
		}
	}
	return false
}

// AnyIn reports whether any word of a list is a part of a text.
func AnyIn(text, parts string) bool {
	return slices.ContainsFunc(strings.Fields(parts), func(part string) bool { return strings.Contains(text, part) })
}

// Some lists the first few of some names, and counts the rest.
func Some(names []string, most int) string { return First(names[:min(len(names), most)], len(names)) }

// First is Some for where only the first few were kept.
func First(names []string, all int) string {
	if all > len(names) {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), all-len(names))
	}
	return strings.Join(names, ", ")
}
