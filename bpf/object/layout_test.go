package object

import (
	"regexp"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/bpf/cctest"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
)

var headers = []string{"records.h", "args_area.h", "follow.h", "helpers.h", "scratch.h", "digest.h", "stack_user.h", "stack_kernel.h"}

func TestLayoutsAgreeWithC(t *testing.T) {
	header := func(member string) string { return cctest.Offset("kt_header", member) }
	cctest.Agree(t, cctest.Values{
		"KT_DORMANT": uint64(Dormant), "KT_LIVE": uint64(Live), "KT_EXITED": uint64(Exited),

		header("time"): wire.HeaderTime, header("site"): wire.HeaderSite, header("record"): wire.HeaderRecord, header("length"): wire.HeaderLength,
		header("pid"): wire.HeaderPID, header("tid"): wire.HeaderTID, header("comm"): wire.HeaderComm, "sizeof(struct kt_header)": wire.HeaderSize,
		"KT_CONTEXT_SHIFT": wire.ContextShift,

		"sizeof(struct kt_blob)": wire.BlobHeader, "KT_WHOLE": wire.BlobWhole, "KT_FAULT": wire.BlobFault, "KT_CUT": wire.BlobCut,

		"KT_IN_USER_ENTRY": ContextUserEntry, "KT_IN_USER_CODE": ContextUserCode, "KT_IN_RETURN": ContextReturn,
		"KT_IN_TRAMPOLINE": ContextTrampoline, "KT_IN_SAMPLE": ContextSample, "KT_IN_HARDWARE": ContextHardware, "KT_IN_RAW": ContextRaw,
		"KT_CALLER_IN_LINK": ContextCallerInLink,

		cctest.Offset("kt_area", "stack"): probe.AreaStackStart, "sizeof(struct kt_area)": probe.AreaSize,

		"KT_KERNEL_HEADER": KernelStackHeader, "KT_USER_HEADER": UserStackHeader, "KT_EXACT": StackExact, "1ULL << KT_GUESSED_BIT": StackGuessed,
		"KT_IN_SWITCH": ContextSwitch, "KT_AT_EXIT": ContextAtExit, "1ULL << KT_END_BIT": 1 << 56, "KT_MAX_BRANCHES": MaxBranches,
		"KT_KERNEL_HEADER + KT_OWN_FRAMES": uint64(StackWords(typetag.Kstack, 0)), "(u32)KT_NO_MEMBER": NoOffset,
		"KT_END_UNTOLD": uint64(EndUntold), "KT_END_OUTERMOST": uint64(EndOutermost), "KT_END_LIMIT": uint64(EndLimit), "KT_END_NO_RULE": uint64(EndNoRule),
		"KT_END_NOT_CODE": uint64(EndNotCode), "KT_END_UNREADABLE": uint64(EndUnreadable), "KT_END_COOKIE": uint64(EndCookie),
		"KT_END_NO_TABLE": uint64(EndNoTable), "KT_END_BUSY": uint64(EndBusy), "KT_END_RUNNING": uint64(EndRunning),
		"KT_LBR_OFF": uint64(LBROff), "KT_LBR_CALL_STACK": uint64(LBRCallStack), "KT_LBR_REPLAY": uint64(LBRReplay), "KT_LBR_KERNEL": uint64(LBRKernel),
	}, headers...)
}

// The runtime passes over a name that an object lacks, so one that is misspelt would go unnoticed.
func TestNamesAreInTheC(t *testing.T) {
	support := cc.Support(headers...)
	for _, name := range []string{
		MapWriting, MapFollowed, ProgramFork, ProgramExec, MapStripped, VarState, VarWriters, VarExitCode, VarCounters, VarSlots, VarFollow, VarPIDNamespace, VarChild, VarCPUs,
		VarStarted, VarTAIOffset, VarSeed, VarLBRMode, VarPerCPUOffsets, VarLBRUsers, VarLBRFilter, VarLBRCount, VarLBREntries,
		VarLBRXsave, VarLBRXsaveHeader,
	} {
		if !regexp.MustCompile(`\b` + name + `\b`).MatchString(support) {
			t.Errorf("the C has no %s", name)
		}
	}
	if !strings.Contains(support, `SEC("`+SectionPIDLayout+`")`) {
		t.Errorf("the C has no section %s", SectionPIDLayout)
	}
}
