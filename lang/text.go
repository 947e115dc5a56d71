package lang

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ktrace/ktrace/internal/lazy"
)

var returnOrLiteral = lazy.Regexp(`"(\\.|[^"\\\n])*"|//[^\r\n]*|/\*(?s:.*?)\*/|\r\n?`)

var bareReturn = strings.NewReplacer("\r\n", "\r\n", "\r", "\n")

// plainText gives a script as UTF-8 with line feeds, however its editor saved it.
func plainText(text string) string {
	text, _, _ = transform.String(unicode.BOMOverride(transform.Nop), text) // what is malformed becomes U+FFFD
	if !strings.Contains(text, "\r") {
		return text
	}
	return returnOrLiteral().ReplaceAllStringFunc(text, func(piece string) string {
		if piece[0] == '"' {
			return piece
		}
		return bareReturn.Replace(piece)
	})
}
