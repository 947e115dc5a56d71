package attach

import (
	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
)

// registersOf says how many words of a site's argument area come before its stack words.
func registersOf(site *Site) int {
	if site.Kind.Traits().Shape == probe.Typed {
		return probe.AreaRegisters
	}
	return len(probe.Host().Arguments)
}

// wordAt returns the place in a row of the word at an offset in a site's argument area.
func wordAt(site *Site, offset int) int {
	if offset < probe.AreaStackStart {
		return offset / 8
	}
	return registersOf(site) + (offset-probe.AreaStackStart)/8
}

// argumentWords counts the words of a site's arguments, and reports whether they form a row without gaps.
func argumentWords(site *Site, signature *probe.Signature) (words int, inOrder bool) {
	if signature == nil {
		return 0, false
	}
	inOrder = len(signature.Unavailable) == 0
	for _, member := range signature.Args.Members {
		inOrder = inOrder && wordAt(site, int(member.Offset.Bytes())) == words
		words += (sizeOf(member.Type) + 7) / 8
	}
	return words, inOrder
}

// sizeAtWord returns the size of the argument that starts at a place in a row, or 0. The signature may be nil.
func sizeAtWord(site *Site, signature *probe.Signature, word int) int {
	if signature != nil {
		for _, member := range signature.Args.Members {
			if wordAt(site, int(member.Offset.Bytes())) == word {
				return sizeOf(member.Type)
			}
		}
	}
	return 0
}

func sizeOf(t btf.Type) int {
	size, _ := btf.Sizeof(t) // a signature has only sized types
	return size
}

// The flags among a site's facts.
const resultSigned, resultVoid = 1 << 48, 2 << 48

// facts returns what kt_site_facts gives at a site: its number, its words of
// arguments on the stack, and how to widen its result.
func (p *Probes) facts(site *Site) uint64 {
	facts := uint64(site.Number)
	if !p.usesRelocation(site, relocationAreaRegisters) && !p.usesRelocation(site, relocationResult) {
		return facts // which spares most runs a look at the signature
	}
	stackWords := 0
	for _, program := range site.Programs {
		for _, relocation := range program.Relocations {
			switch relocation.Kind {
			case object.RelocationStackArg:
				stackWords = max(stackWords, relocation.Index+1)
			case object.RelocationArg:
				stackWords = max(stackWords, relocation.Index+1-registersOf(site))
			}
		}
	}
	if signature, _ := site.Signature(); signature != nil {
		for _, member := range signature.Args.Members {
			if !signature.IsLocated(member) {
				stackWords = max(stackWords, (int(member.Offset.Bytes())+sizeOf(member.Type)+7-probe.AreaStackStart)/8)
			}
		}
		var signed bool
		switch result := btf.UnderlyingType(signature.Return).(type) {
		case *btf.Void:
			facts |= resultVoid
		case *btf.Int:
			facts, signed = facts|uint64(64-8*min(result.Size, 8))<<40, result.Encoding == btf.Signed
		case *btf.Enum:
			facts, signed = facts|uint64(64-8*min(result.Size, 8))<<40, result.Signed
		}
		if signed {
			facts |= resultSigned
		}
	}
	if site.Narrow { // its operations read the stack
		stackWords = 0
	}
	return facts | uint64(stackWords&0xff)<<32
}
