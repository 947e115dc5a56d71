package probe

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
)

// Pattern is a probe as a script writes it, taken apart. Target, Provider and
// Name may hold the wildcards * and ?.
type Pattern struct {
	Kind Kind
	// Text is the pattern with its kind spelled in full.
	Text string
	// Target is a kernel module, a tracepoint's category, a program's path, or where an iterator is pinned.
	Target string
	// Provider is a USDT probe's namespace, or the id of a BPF program.
	Provider string
	// Name is a function, an event or an iterator. It is empty where Address or Source gives the place.
	Name string
	// Offset counts bytes from the start of the function.
	Offset  uint64
	Address uint64
	Source  SourceLine
	// EveryLine is set when the places are the lines of the function Name.
	EveryLine bool
	Debug     DebugUse
	// Demangled is set when Name is to be matched as C++ or Rust writes it.
	Demangled bool
	Trigger
}

// SourceLine is a place in a program's source. Column may be 0.
type SourceLine struct {
	File         string
	Line, Column int
}

// BPFTarget is the Target of an fentry or fexit probe on a running BPF program.
const BPFTarget = "bpf"

// Wildcard reports whether the pattern can match more than one name.
func (p Pattern) Wildcard() bool {
	return IsGlob(p.Target) || IsGlob(p.Provider) || IsGlob(p.Name) || p.EveryLine
}

func (p Pattern) String() string { return p.Text }

// A parser fills in a pattern from the parts that follow its kind's name.
type parser struct {
	Pattern
	returns bool
}

// errForm stands for a pattern whose parts are too few or too many.
var errForm = errors.New("wrong form")

// Parse takes a pattern apart. Double quotes protect colons and plus signs in a part, and a backslash protects a quote.
func Parse(text string) (Pattern, error) {
	text, use := CutDebugUse(text)
	if (strings.Count(text, `"`)-strings.Count(text, `\"`))%2 != 0 {
		return Pattern{}, errors.New("a quote in the probe's name is not closed")
	}
	parts := Split(text, ':')
	kindName, file, isLine := strings.Cut(parts[0], "@")
	rest := text[len(kindName):]
	if _, labelled, ok := strings.Cut(kindName, "="); ok {
		kindName = labelled
	}
	kind, ok := LookupKind(kindName)
	if !ok {
		return Pattern{}, unknownKind(kindName)
	}
	traits := kind.Traits()
	p := parser{Pattern{Kind: kind, Text: string(kind) + rest, Debug: use}, traits.Returns}
	var err error
	switch {
	case isLine && kind == Kprobe:
		err = parseKprobe(&p, append([]string{"@" + file}, parts[1:]...))
	case isLine && traits.Function && !traits.User:
		err = errors.New("a line of the kernel can have only a kprobe")
	case isLine:
		err = errForm
	default:
		err = traits.parse(&p, parts[1:])
	}
	if errors.Is(err, errForm) {
		err = fmt.Errorf("this kind of probe is written %s%s", kind, traits.usage)
	}
	if err != nil {
		return Pattern{}, err
	}
	return p.Pattern, nil
}

func unknownKind(name string) error {
	switch name {
	case "asyncwatchpoint", "aw":
		return fmt.Errorf("%s probes are not supported", name)
	}
	return unknown("kind of probe", name, KindNames())
}

func unknown(what, name string, known []string) error {
	hint := diag.Suggest(name, slices.Values(known), 2)
	if hint == "" {
		hint = "there are: " + strings.Join(known, ", ")
	}
	return fmt.Errorf("there is no %s %q; %s", what, name, hint)
}

// Split cuts text at each separator that is not within double quotes.
func Split(text string, separator byte) []string {
	var parts []string
	start, quoted := 0, false
	for i := range len(text) {
		if text[i] == '"' && (i == 0 || text[i-1] != '\\') {
			quoted = !quoted
		} else if text[i] == separator && !quoted {
			parts = append(parts, text[start:i])
			start = i + 1
		}
	}
	return append(parts, text[start:])
}

var unquote = strings.NewReplacer(`\"`, `"`, `"`, "").Replace

// Quote returns a name in the form that Parse reads as one part.
func Quote(name string) string {
	if strings.ContainsAny(name, ":+,(){}<> \"") {
		return `"` + strings.ReplaceAll(name, `"`, `\"`) + `"`
	}
	return name
}

// parseNumber reads a number as scripts write it: 42, 0x2a, 1_000 or 1e6.
func parseNumber(text string) (uint64, error) {
	digits := strings.ReplaceAll(unquote(text), "_", "")
	if n, err := strconv.ParseUint(digits, 0, 64); err == nil {
		return n, nil
	}
	mantissa, power, _ := strings.Cut(digits, "e")
	n, err := strconv.ParseUint(mantissa, 10, 64)
	exponent, exponentErr := strconv.ParseUint(power, 10, 8)
	for ; exponent > 0 && n <= math.MaxUint64/10; exponent-- {
		n *= 10
	}
	if err != nil || exponentErr != nil || exponent > 0 {
		return 0, fmt.Errorf("%q is not a whole number of up to 64 bits", text)
	}
	return n, nil
}

func parseBare(_ *parser, parts []string) error {
	if len(parts) > 0 {
		return errForm
	}
	return nil
}

func parseInModule(p *parser, parts []string) error {
	if len(parts) == 2 {
		p.Target, parts = unquote(parts[0]), parts[1:]
	}
	if len(parts) != 1 || unquote(parts[0]) == "" {
		return errForm
	}
	p.Name = unquote(parts[0])
	return nil
}

func parseFentry(p *parser, parts []string) error {
	if len(parts) == 3 && parts[0] == BPFTarget {
		p.Provider, parts = parts[1], []string{BPFTarget, parts[2]}
	}
	if len(parts) > 0 && len(Split(parts[len(parts)-1], '+')) > 1 {
		return fmt.Errorf("%s takes no offset; a kprobe does", p.Kind)
	}
	return parseInModule(p, parts)
}

func parseKprobe(p *parser, parts []string) error {
	if len(parts) > 0 && len(Split(parts[0], '@')) > 1 && !strings.HasSuffix(parts[0], everyLine) {
		return parseKernelLine(p, Split(parts[0], '@'), parts[1:])
	}
	if err := parseInModule(p, parts); err != nil {
		return err
	}
	return parsePlace(p, parts[len(parts)-1])
}

func parseKernelLine(p *parser, pieces, numbers []string) error {
	if p.returns {
		return errors.New("a line of the kernel can have only a kprobe")
	}
	p.Target, p.Source.File, p.Debug = unquote(pieces[0]), unquote(pieces[1]), max(p.Debug, DebugValues)
	var err error
	if len(numbers) > 0 {
		p.Source.Line, err = strconv.Atoi(numbers[0])
	}
	if len(numbers) > 1 && err == nil {
		p.Source.Column, err = strconv.Atoi(numbers[1])
	}
	if err != nil || len(pieces) > 2 || len(numbers) > 2 || p.Source.Line < 1 || p.Source.File == "" {
		return errors.New("a probe on a line of the kernel is written kprobe[:module]@file:line[:column]")
	}
	return nil
}

// everyLine follows the name of a function.
const everyLine = "@*"

func parseEveryLine(p *parser, function string) error {
	switch p.Name, p.EveryLine = unquote(function), true; {
	case p.returns:
		return fmt.Errorf("a %s fires as the function returns, so it takes no line", p.Kind)
	case p.Name == "" || len(Split(function, '+')) > 1 || IsGlob(p.Name) && !strings.ContainsAny(p.Name, "()"):
		return errors.New("@* stands for the lines of one function, with no offset or wildcard")
	case p.Kind == Kprobe:
		p.Debug = max(p.Debug, DebugValues)
	}
	return nil
}

// parsePlace reads function, function+offset, function@* or an address.
func parsePlace(p *parser, text string) (err error) {
	if function, found := strings.CutSuffix(text, everyLine); found {
		return parseEveryLine(p, function)
	}
	pieces := Split(text, '+')
	p.Name = unquote(pieces[0])
	switch {
	case p.Name == "" || len(pieces) > 2:
		return errForm
	case len(pieces) == 2 && p.returns:
		return fmt.Errorf("a %s fires as the function returns, so it takes no offset", p.Kind)
	case len(pieces) == 2 && IsGlob(p.Name) && !strings.Contains(pieces[0], `"`):
		return errors.New("an offset needs one function, not a wildcard")
	case len(pieces) == 2:
		p.Offset, err = parseNumber(pieces[1])
	case text[0] >= '0' && text[0] <= '9' && !IsGlob(text):
		p.Name = ""
		p.Address, err = parseNumber(text)
	}
	return err
}

func parseTracepoint(p *parser, parts []string) error {
	if len(parts) == 1 && IsGlob(parts[0]) {
		parts = []string{"*", parts[0]}
	}
	if len(parts) != 2 || unquote(parts[0]) == "" {
		return errForm
	}
	return parseInModule(p, parts)
}

func parseUprobe(p *parser, parts []string) error {
	if len(parts) < 2 {
		return errForm
	}
	if pieces := Split(parts[0], '@'); len(pieces) > 1 && p.Kind == Uprobe {
		if line, err := strconv.Atoi(parts[1]); err == nil {
			return parseSourceLine(p, pieces, line, parts[2:])
		}
	}
	p.Target, parts = anyIfEmpty(parts[0]), parts[1:]
	if len(parts) > 1 && parts[1] != "" && (parts[0] == "cpp" || parts[0] == "rust") {
		p.Demangled, parts = true, parts[1:]
	}
	// The colons of shapes::area need no quotes, but a single one is a slip.
	name := strings.Join(parts, ":")
	if len(Split(strings.ReplaceAll(name, "::", ""), ':')) > 1 {
		return errForm
	}
	return parsePlace(p, name)
}

func parseSourceLine(p *parser, pieces []string, line int, rest []string) (err error) {
	last := len(pieces) - 1
	p.Target = unquote(strings.Join(pieces[:last], "@"))
	p.Source = SourceLine{File: unquote(pieces[last]), Line: line}
	if len(rest) > 0 {
		p.Source.Column, err = strconv.Atoi(rest[0])
	}
	if err != nil || len(rest) > 1 || line < 1 || p.Target == "" || p.Source.File == "" {
		return errors.New("a probe on a source line is written uprobe:program@file:line[:column]")
	}
	return nil
}

func parseUSDT(p *parser, parts []string) error {
	if len(parts) == 3 {
		p.Provider, parts = unquote(parts[1]), []string{parts[0], parts[2]}
	}
	if len(parts) != 2 {
		return errForm
	}
	return parseInModule(p, []string{anyIfEmpty(parts[0]), parts[1]})
}

func anyIfEmpty(target string) string {
	if target = unquote(target); target == "" {
		return "*"
	}
	return target
}

func parseIter(p *parser, parts []string) error {
	if len(parts) == 2 {
		parts = []string{parts[1], parts[0]}
	}
	if err := parseInModule(p, parts); err != nil {
		return err
	}
	if len(parts) == 2 && (p.Target == "" || p.Wildcard()) {
		return errors.New("a pinned iterator is one iterator and one file")
	}
	return nil
}

func parseNamed(p *parser, parts []string) error {
	if len(parts) != 1 {
		return errForm
	}
	return parseInModule(p, parts)
}
