package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/ktrace/ktrace/bpf/object"
)

// arguments are what the command line has for the script itself.
type arguments struct {
	parameters []string
	named      map[string]string
	// bare lists the names that came without "=value", and so are "true" in named.
	bare []string
}

// splitArguments takes the named options, which come after "--", from among the parameters.
func splitArguments(cmd *cobra.Command, args []string) arguments {
	a := arguments{named: map[string]string{}}
	dash := cmd.ArgsLenAtDash()
	for i, arg := range args {
		option, isOption := strings.CutPrefix(arg, "--")
		if dash < 0 || i < dash || !isOption || option == "" {
			a.parameters = append(a.parameters, arg)
			continue
		}
		name, value, hasValue := strings.Cut(option, "=")
		if !hasValue {
			value, a.bare = "true", append(a.bare, name)
		}
		a.named[name] = value
	}
	return a
}

func (a *arguments) wantsHelp() bool { return a.named["help"] == "true" }

// checkBare refuses "--name" for an option that is not a bool.
func (a *arguments) checkBare(options []object.Option) error {
	for _, name := range a.bare {
		for _, option := range options {
			if option.Name == name && option.Type != object.Bool {
				return fmt.Errorf("option --%[1]s needs a value, as in --%[1]s=%s", name, strings.ToUpper(string(option.Type)))
			}
		}
	}
	return nil
}

func printOptions(w io.Writer, options []object.Option) error {
	if len(options) == 0 {
		_, err := fmt.Fprintln(w, "The script has no options.")
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, `The script's options, which come after "--":`)
	for _, option := range options {
		form, fallback := "="+strings.ToUpper(string(option.Type)), option.Default
		switch option.Type {
		case object.Bool:
			form = ""
		case object.String:
			fallback = fmt.Sprintf("%q", fallback)
		}
		fmt.Fprintf(table, "  --%s%s\t%s\n", option.Name, form, strings.TrimSpace(option.Help+" (default "+fallback+")"))
	}
	return table.Flush()
}

// splitCommand splits the text of -c into words, with a shell's quotes and backslashes and nothing else of a shell.
func splitCommand(text string) ([]string, error) {
	var words []string
	var word []byte
	var quote byte
	var inWord bool
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case quote != 0 && c == quote:
			quote = 0
		case c == '\\' && i+1 < len(text) && (quote == 0 || quote == '"' && strings.IndexByte("\"\\$`", text[i+1]) >= 0):
			i++
			word = append(word, text[i])
		case quote != 0:
			word = append(word, c)
		case c == '\'' || c == '"':
			quote = c
		case c == ' ' || c == '\t' || c == '\n':
			if inWord {
				words = append(words, string(word))
			}
			word, inWord = nil, false
			continue
		default:
			word = append(word, c)
		}
		inWord = true
	}
	if inWord {
		words = append(words, string(word))
	}
	switch {
	case quote != 0:
		return nil, fmt.Errorf("the command of -c has a %c that is not closed", quote)
	case len(words) == 0:
		return nil, errors.New("the command of -c is empty")
	}
	return words, nil
}
