// Package words searches the lists of names that tables write as one string, with spaces between them.
package words

import (
	"slices"
	"strings"
)

func Has(fields, word string) bool {
	for w := range strings.FieldsSeq(fields) {
		if w == word {
			return true
		}
	}
	return false
}

func AnyIn(text, parts string) bool {
	return slices.ContainsFunc(strings.Fields(parts), func(part string) bool { return strings.Contains(text, part) })
}
