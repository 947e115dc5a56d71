package object

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
)

// Need is the type that a program takes one of a site's values to have.
type Need struct {
	// Name is an argument's name, NeedReturn or NeedReturnClass, or starts with NeedLocal or NeedFact.
	Name string `json:"name"`
	// Shape is what SiteShape gave for Name when the program was compiled.
	Shape string `json:"shape"`
	// Digest stands for the members of a program's own structs that the value leads to.
	Digest string `json:"digest,omitempty"`
}

// The needs that are not arguments. For NeedReturnClass all pointers are alike.
const (
	NeedReturn      = "<retval>"
	NeedReturnClass = "<retval class>"
	// NeedLocal comes before the name of a local variable, and NeedFact before a question for probe.Site.Fact.
	NeedLocal = "locals."
	NeedFact  = "<fact> "
)

const absent = "absent"

// siteType returns the type of one value of a signature, or nil. A function's several results are a struct.
func siteType(signature *probe.Signature, name string) btf.Type {
	local, isLocal := strings.CutPrefix(name, NeedLocal)
	switch {
	case signature == nil:
		return nil
	case isLocal:
		member, _ := signature.Locals.Arg(local)
		return member.Type
	case name != NeedReturn && name != NeedReturnClass:
		member, _ := signature.Arg(name)
		return member.Type
	case signature.Results != nil:
		return signature.Results.Args
	}
	return signature.Return
}

// SiteShape describes one value of a signature, which may be nil.
func SiteShape(signature *probe.Signature, name string) string {
	t, inMemory := typetag.InMemory(siteType(signature, name))
	switch {
	case t == nil:
		return absent
	case inMemory:
		return Shape(t) + " in memory"
	case signature.Results != nil && t == signature.Results.Args:
		shapes := slices.Sorted(maps.Keys(signature.Results.Unavailable))
		for _, result := range signature.Results.Args.Members {
			shapes = append(shapes, SiteShape(signature.Results, result.Name))
		}
		return "(" + strings.Join(shapes, ", ") + ")"
	case name == NeedReturnClass:
		return class(t)
	}
	return Shape(t)
}

// NeedOf returns what a program needs that is compiled for one value of a signature, which may be nil.
func NeedOf(signature *probe.Signature, name string) Need {
	need := Need{Name: name, Shape: SiteShape(signature, name)}
	if t := siteType(signature, name); t != nil && signature.Digest != nil && (name != NeedReturnClass || signature.Results != nil) {
		need.Digest = signature.Digest(t)
	}
	return need
}

// Fits says why the program cannot run at a site with this signature, if it cannot.
func (p *Program) Fits(signature *probe.Signature) error {
	for _, need := range p.Needs {
		if strings.HasPrefix(need.Name, NeedFact) {
			continue
		}
		if found := SiteShape(signature, need.Name); found != need.Shape {
			return fmt.Errorf("%s is %s here, and the script needs %s", need.Spelling(), found, need.Shape)
		}
		if need.Digest != "" && NeedOf(signature, need.Name).Digest != need.Digest {
			return fmt.Errorf("%s leads to structs with other members here than the script was compiled for", need.Spelling())
		}
	}
	return nil
}

// FitsSite is Fits, and also holds the site to the meanings of names in its program.
func (p *Program) FitsSite(site *probe.Site) error {
	for _, need := range p.Needs {
		if key, isFact := strings.CutPrefix(need.Name, NeedFact); isFact && site.Fact(key) != need.Shape {
			return fmt.Errorf("%s is another here than the script was compiled for", key)
		}
	}
	signature, _ := site.Signature() // a site with no known types has none of those that are needed
	return p.Fits(signature)
}

// Spelling returns the value's name in a script.
func (n Need) Spelling() string {
	switch {
	case n.Name == NeedReturn || n.Name == NeedReturnClass:
		return "retval"
	case strings.HasPrefix(n.Name, NeedLocal):
		return n.Name
	}
	return "args." + n.Name
}
