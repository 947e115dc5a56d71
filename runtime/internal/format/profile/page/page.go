// Package page holds the profile page, and joins its parts into one file.
//
// The scripts are ES modules, so that tsc and the linter can check each against the others. The page
// has them in one scope, so a name at the top level must be unique among them all.
package page

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"io"
	"strings"

	"github.com/ktrace/ktrace/internal/lazy"
)

var (
	//go:embed page.html
	html string
	//go:embed page.css
	style string
	//go:embed *.js
	modules embed.FS
	// RE2JS searches in linear time. The browser's own regular expressions can take years.
	//go:embed third_party/re2js.js
	re2 string
	//go:embed third_party/re2js.LICENSE
	re2License string
)

// Write writes the page for some JSON, in which "<" must be escaped. Traced names reach
// the page only there, and its policy lets no script run but its own.
func Write(out io.Writer, data []byte) error {
	own, err := join("main.js", map[string]bool{})
	if err != nil {
		return err
	}
	script := "\"use strict\";\n/* RE2JS:\n" + re2License + "*/\n" + re2 + "\n" + own
	digest := sha256.Sum256([]byte(script))
	_, err = strings.NewReplacer(
		"{{digest}}", base64.StdEncoding.EncodeToString(digest[:]),
		"{{style}}", style, "{{script}}", script, "{{data}}", string(data),
	).WriteString(out, html)
	return err
}

var (
	importStatement = lazy.Regexp(`(?m)^import \{[^}]*\} from "\./(\w+\.js)";\n`)
	exportKeyword   = lazy.Regexp(`(?m)^export `)
)

// join returns a module's code after that of the modules that it imports, less those that are joined already.
func join(name string, joined map[string]bool) (string, error) {
	if joined[name] {
		return "", nil
	}
	joined[name] = true
	source, err := modules.ReadFile(name)
	if err != nil {
		return "", err
	}
	var code strings.Builder
	for _, match := range importStatement().FindAllSubmatch(source, -1) {
		imported, err := join(string(match[1]), joined)
		if err != nil {
			return "", err
		}
		code.WriteString(imported)
	}
	code.Write(exportKeyword().ReplaceAll(importStatement().ReplaceAll(source, nil), nil))
	return code.String(), nil
}
