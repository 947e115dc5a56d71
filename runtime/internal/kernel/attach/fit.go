package attach

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
)

// fit returns a site as the object can use it, and the program for it.
func (p *Plan) fit(block *object.Block, site *probe.Site) (_ *probe.Site, program *object.Program, err error) {
	if site.Unsafe != "" && !p.options.Unsafe {
		return site, nil, &refusal{reason: site.Unsafe, hint: "if you are sure of it, run with --unsafe"}
	}
	if p.options.Config.KernelUretprobe && site.Exits != nil && site.Exits.Open && !site.Exits.MovesStack {
		plain := *site
		plain.Exits, site = nil, &plain
	}
	if program, err = programFor(block, site); err == nil && site.Copy {
		err = fitsCopy(program, site)
	}
	return site, program, err
}

// fitsCopy says why a program would read something else in a copy of a function than in the function itself, if it would.
func fitsCopy(program *object.Program, site *probe.Site) error {
	for _, relocation := range program.Relocations {
		switch relocation.Kind {
		case object.RelocationArg:
			if _, found := numberedName(site, relocation.Index); !found {
				return fmt.Errorf("nothing says where arg%d is in %s", relocation.Index, site.Symbol)
			}
		case object.RelocationReturn:
			if signature, _ := site.Signature(); (signature == nil || signature.Return == nil) && strings.Contains(site.Symbol, ".isra") {
				return fmt.Errorf("%s may have no result", site.Symbol)
			}
		case object.RelocationStackArg, object.RelocationRegister:
			if relocation.Name != "ip" {
				return fmt.Errorf("the registers and the stack hold other values in %s", site.Symbol)
			}
		}
	}
	return nil
}

// programFor returns the first of a block's programs that fits a site.
func programFor(block *object.Block, site *probe.Site) (*object.Program, error) {
	var firstErr error
	for i := range block.Programs {
		program := &block.Programs[i]
		if program.Kind != site.Kind {
			continue
		}
		if len(program.Needs) == 0 {
			return program, nil
		}
		signature, unknown := site.Signature()
		err := program.FitsSite(site)
		if err == nil {
			return program, nil
		}
		firstErr = cmp.Or(firstErr, unknown, lacking(program, signature), err)
	}
	return nil, cmp.Or(firstErr, errors.New("the script was compiled where this probe does not exist; compile it again here"))
}

// lacking names a value that a program reads and a site does not have, if there is one.
func lacking(program *object.Program, signature *probe.Signature) error {
	for _, need := range program.Needs {
		name, isLocal := strings.CutPrefix(need.Name, object.NeedLocal)
		values := signature
		if isLocal && signature != nil {
			values = signature.Locals
		}
		if _, has := values.Arg(name); has || values == nil || strings.HasPrefix(name, "<") {
			continue
		}
		if reason := values.Unavailable[name]; reason != "" {
			return fmt.Errorf("%s is not available: %s", need.Spelling(), reason)
		}
		return fmt.Errorf("it has no %s", need.Spelling())
	}
	return nil
}
