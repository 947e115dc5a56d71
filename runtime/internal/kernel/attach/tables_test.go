package attach

import (
	"testing"
	"unsafe"

	"github.com/ktrace/ktrace/bpf/cctest"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/location"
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

func TestRelocationsAgreeWithC(t *testing.T) {
	form := func(o location.Operand) uint64 { return operandForm(o, probe.AMD64) & 0xff }
	values := cctest.Values{
		"KT_RELOC_MAGIC >> 32": object.RelocationMagic, "(u32)KT_FIELD_MAGIC": fieldBit, "KT_RELOC_CONTEXT": object.RelocationContext,
		"KT_RELOC_SITE": relocationSite, "KT_RELOC_SP": relocationStackPointer, "KT_RELOC_IP": relocationInstructionPointer, "KT_RELOC_RESULT": relocationResult,
		"KT_RELOC_USER_BASE": relocationUserBase, "KT_RELOC_RETURN_ADDRESS_SIZE": relocationReturnAddressSize, "KT_RELOC_AREA_REGISTERS": relocationAreaRegisters,
		"KT_RELOC_NO_RECORD": relocationNoRecord, "KT_RELOC_REGISTER_0": relocationRegister0,

		"KT_FROM_CONTEXT": fromContext, "KT_FROM_SAMPLE": fromSample, "KT_FROM_MEMORY": fromMemory, "KT_FROM_STACK": fromStack,
		"KT_FROM_ENTRY": fromEntry, "KT_FROM_TRAMPOLINE": fromTrampoline, "KT_FROM_TRAMPOLINE_RESULT": fromTrampolineResult,

		"KT_BASE_NONE": baseNone, "KT_BASE_IP": baseInstruction,
		"KT_FIELD_DYNAMIC": fieldDynamic >> 32, "KT_FIELD_RELATIVE": fieldRelative >> 32,
		"KT_RESULT_SIGNED": resultSigned >> 48, "KT_RESULT_VOID": resultVoid >> 48,

		"KT_USDT_BASE": form(location.Operand{Base: "ax"}), "KT_USDT_INDEX": form(location.Operand{Index: "ax"}), "KT_USDT_MEMORY": form(location.Operand{Memory: true}),
		"KT_USDT_SIGNED": form(location.Operand{Signed: true}), "KT_USDT_HIGH_BYTE": form(location.Operand{SecondLowestByte: true}),

		"KT_RELOC_USER_FLAGS": relocationUserFlags, "KT_RELOC_GOROUTINE": relocationGoroutine, "KT_RELOC_RETURN_ADDRESS": relocationReturnAddress, "KT_RELOC_TOO_DEEP": relocationTooDeep,
		"KT_FROM_SP": fromSP, "KT_HAS_ARGUMENT_LOCATIONS": hasArgumentOperations, "KT_HAS_VALUE_LOCATIONS": hasValueOperations, "KT_HAS_GOROUTINE": hasGoroutine,
		"KT_RELOC_SHORTCUT": relocationShortcut, "KT_RELOC_PREEMPT_COUNT": relocationPreemptCount, "KT_RELOC_TO_GROUP": relocationToGroup, "KT_RELOC_TO_QUEUE": relocationToQueue, "KT_COUNT_BY_QUEUE": countByQueue,
		"KT_OWN_INTERRUPT": ownInterrupt, "KT_MAY_TRAP": mayTrap,
		"KT_RELOC_FEEDS_ON_OUTPUT": relocationFeedsOnOutput, "KT_RELOC_CONSUMED_0": relocationConsumed0, "KT_CONSUMED_ROOM": consumedRoom, "KT_MAX_CONSUMED": probe.MaxConsumed,
		"KT_COUNTS_CALLS": countsCalls, "KT_RELOC_PERF_CONTEXT": relocationPerfContext, "sizeof(struct kt_unreturned)": uint64(unsafe.Sizeof(unreturned{})),
		"sizeof(struct kt_values)": probe.ValuesSize,
	}
	for name, op := range map[string]location.Op{
		"END": location.End, "REGISTER": location.Register, "CONSTANT": location.Constant, "LOAD": location.Load, "STORE": location.Store,
		"DUP": location.Dup, "SWAP": location.Swap, "DROP": location.Drop, "ADD": location.Add, "SUBTRACT": location.Subtract,
		"MULTIPLY": location.Multiply, "AND": location.And, "OR": location.Or, "XOR": location.Xor,
		"SHIFT_LEFT": location.ShiftLeft, "SHIFT_RIGHT": location.ShiftRight, "SHIFT_SIGNED": location.ShiftSigned,
	} {
		values["KT_LOC_"+name] = uint64(op)
	}
	cctest.Struct[operation](values, "kt_location_op", "op", "size", "value")
	cctest.Struct[callKey](values, "kt_call_key", "owner", "depth", "site", "process")
	cctest.Agree(t, values, "user_return.h", "records.h", "args_consumed.h")
}
