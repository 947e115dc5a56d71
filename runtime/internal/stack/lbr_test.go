package stack

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/bpf/object"
)

func TestKindsOfCore(t *testing.T) {
	for atoms, want := range map[string][]uint64{"8-15\n": {4, 10}, "\n": {4}} {
		folder := t.TempDir()
		for path, text := range map[string]string{"cpu_core/type": "4\n", "cpu_core/cpus": "0-7\n", "cpu_atom/type": "10\n", "cpu_atom/cpus": atoms} {
			check(t, os.MkdirAll(filepath.Join(folder, filepath.Dir(path)), 0o700))
			check(t, os.WriteFile(filepath.Join(folder, path), []byte(text), 0o600))
		}
		pmus := corePMUs(folder)
		if !slices.Equal(pmus, want) {
			t.Errorf("with the small cores %q online: got %d, want %d", atoms, pmus, want)
		}
		calls, replay := &lbr{mode: object.LBRCallStack}, &lbr{mode: object.LBRReplay}
		if refused := calls.checkPMUs(len(pmus), false) != nil; refused != (len(want) > 1) {
			t.Errorf("a call stack that is kept for each of %d kinds is refused: %v", len(want), refused)
		}
		check(t, calls.checkPMUs(len(pmus), true))
		check(t, replay.checkPMUs(len(pmus), false))
	}
}

func TestAccountOfEachKernel(t *testing.T) {
	const always = "lbr_users br_sel lbr_entries "
	for members, want := range map[string][]string{
		always + "lbr_stack.nr":                  {object.VarLBRCount, object.VarLBREntries},
		always + "lbr_stack.nr lbr_xsave header": {object.VarLBRCount, object.VarLBREntries, object.VarLBRXsave, object.VarLBRXsaveHeader},
		always:                                   nil,
	} {
		account := must(accountAt(1000, 1, func(_ string, path ...string) (uint32, bool) {
			return 8, slices.Contains(strings.Fields(members), strings.Join(path, "."))
		}))(t)
		want = append(want, object.VarPerCPUOffsets, object.VarLBRUsers, object.VarLBRFilter)
		if got := slices.Sorted(maps.Keys(account)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			t.Errorf("with %s: got %s", members, got)
		}
	}
}
