package page

import (
	"regexp"
	"testing"
)

// In one scope a second function of a name would silently replace the first.
func TestModulesJoinIntoOneScope(t *testing.T) {
	joined := map[string]bool{}
	code, err := join("main.js", joined)
	if err != nil {
		t.Fatal(err)
	}
	if left := regexp.MustCompile(`(?m)^(import|export)\b.*`).FindString(code); left != "" {
		t.Errorf("join does not know this form: %s", left)
	}
	declared := map[string]bool{}
	for _, match := range regexp.MustCompile(`(?m)^(?:function|class|const|let) (\w+)`).FindAllStringSubmatch(code, -1) {
		if declared[match[1]] {
			t.Errorf("two modules declare %s", match[1])
		}
		declared[match[1]] = true
	}
	files, err := modules.ReadDir(".")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		if !joined[file.Name()] {
			t.Errorf("nothing imports %s", file.Name())
		}
	}
}
