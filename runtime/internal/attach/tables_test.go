package attach

import (
	"testing"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/cctest"
)

func TestEveryKindHasAMechanism(t *testing.T) {
	for _, name := range probe.KindNames() {
		if choosers[probe.Kind(name)] == nil {
			t.Errorf("%s has no row in choosers", name)
		}
	}
	if _, err := new(Probes).mechanisms(&Site{Site: &probe.Site{Kind: "unheard"}}, 1); err == nil {
		t.Error("a kind without a row is attached all the same")
	}
}

func TestHolesAgreeWithC(t *testing.T) {
	form := func(o operand) uint64 { return o.form(probe.AMD64) & 0xff }
	cctest.Agree(t, cctest.Values{
		"KT_HOLE_MAGIC >> 32": object.HoleMagic, "(u32)KT_FIELD_MAGIC": fieldBit, "KT_HOLE_CONTEXT": object.HoleContext,
		"KT_HOLE_SITE": holeSite, "KT_HOLE_SP": holeStackPointer, "KT_HOLE_IP": holeInstructionPointer, "KT_HOLE_RESULT": holeResult,
		"KT_HOLE_USER_BASE": holeUserBase, "KT_HOLE_RETURN_ADDRESS_SIZE": holeReturnAddressSize, "KT_HOLE_AREA_REGISTERS": holeAreaRegisters,
		"KT_HOLE_NO_RECORD": holeNoRecord, "KT_HOLE_REGISTER_0": holeRegister0,

		"KT_FROM_CONTEXT": fromContext, "KT_FROM_SAMPLE": fromSample, "KT_FROM_MEMORY": fromMemory, "KT_FROM_STACK": fromStack,
		"KT_FROM_ENTRY": fromEntry, "KT_FROM_TRAMPOLINE": fromTrampoline, "KT_FROM_TRAMPOLINE_RESULT": fromTrampolineResult,

		"KT_BASE_NONE": baseNone, "KT_BASE_IP": baseInstruction, "KT_BASE_FUNCTION": baseFunction,
		"KT_FIELD_DYNAMIC": fieldDynamic >> 32, "KT_FIELD_RELATIVE": fieldRelative >> 32,
		"KT_RESULT_SIGNED": resultSigned >> 48, "KT_RESULT_VOID": resultVoid >> 48,

		"KT_USDT_BASE": form(operand{base: "ax"}), "KT_USDT_INDEX": form(operand{index: "ax"}), "KT_USDT_MEMORY": form(operand{memory: true}),
		"KT_USDT_SIGNED": form(operand{signed: true}), "KT_USDT_HIGH_BYTE": form(operand{secondLowestByte: true}),
	}, "args_area.h")
}
