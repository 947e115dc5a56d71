package attach

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
)

// fit returns a site as the object can use it, and the program for it.
func (p *Plan) fit(block *object.Block, site *probe.Site) (_ *probe.Site, program *object.Program, err error) {
	if site.Unsafe != "" && !p.options.Unsafe {
		return site, nil, &refusal{reason: site.Unsafe, hint: "if you are sure of it, run with --unsafe"}
	}
	if p.manifest.Revision == 0 && site.Kind.Traits().User {
		if site, err = forRevision0(site); err != nil {
			return site, nil, err
		}
	}
	if p.manifest.Revision == 0 && site.Target == probe.SyscallCategory && strings.HasPrefix(site.Symbol, "sys_exit_") {
		site = withoutSavedArguments(site)
	}
	if program, err = programFor(block, site); err == nil && site.Copy {
		err = fitsCopy(program, site)
	}
	return site, program, err
}

// withoutSavedArguments leaves a system call's exit only the kernel's own record.
func withoutSavedArguments(site *probe.Site) *probe.Site {
	plain := *site
	return plain.WithSignature(func() (*probe.Signature, error) {
		signature, err := site.Signature()
		if err != nil {
			return nil, err
		}
		own := slices.DeleteFunc(slices.Clone(signature.Args.Members), func(m btf.Member) bool { return m.Offset.Bytes() >= probe.SyscallExitSize })
		return &probe.Signature{Args: &btf.Struct{Size: probe.SyscallExitSize, Members: own}}, nil
	})
}

// forRevision0 leaves a site only what an object without steps and exits can use.
func forRevision0(site *probe.Site) (*probe.Site, error) {
	const reason = "the script was compiled by an older ktrace; compile it again"
	if site.Narrow || site.Go && site.Kind == probe.Uretprobe {
		return site, errors.New(reason)
	}
	plain := *site
	plain.Exits = nil
	return plain.WithSignature(func() (*probe.Signature, error) {
		signature, err := site.Signature()
		if signature != nil {
			signature = signature.WithoutSteps(reason)
		}
		return signature, err
	}), nil
}

// fitsCopy says why a program would read something else in a copy of a function than in the function itself, if it would.
func fitsCopy(program *object.Program, site *probe.Site) error {
	for _, hole := range program.Holes {
		switch hole.Kind {
		case object.HoleArg:
			if _, found := numberedName(site, hole.Index); !found {
				return fmt.Errorf("nothing says where arg%d is in %s", hole.Index, site.Symbol)
			}
		case object.HoleReturn:
			if signature, _ := site.Signature(); (signature == nil || signature.Return == nil) && strings.Contains(site.Symbol, ".isra") {
				return fmt.Errorf("%s may have no result", site.Symbol)
			}
		case object.HoleStackArg, object.HoleRegister:
			if hole.Name != "ip" {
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
