package probe

import "testing"

func TestEveryKindHasAGrammar(t *testing.T) {
	for kind, row := range kinds {
		if row.parse == nil {
			t.Errorf("%s has no parse", kind)
		} else if _, err := Parse(string(kind)); err != nil && row.usage == "" {
			t.Errorf("%s needs more parts, and has no usage to say which", kind)
		}
		for _, alias := range row.Aliases {
			if found, _ := LookupKind(alias); found != kind {
				t.Errorf("the alias %s of %s stands for %s too", alias, kind, found)
			}
		}
	}
}
