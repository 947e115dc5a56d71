package attach

import (
	"testing"

	"github.com/cilium/ebpf/asm"
)

func TestFrameEndIsBelowEveryUse(t *testing.T) {
	point := asm.Mov.Reg(asm.R1, asm.RFP)
	for name, c := range map[string]struct {
		function asm.Instructions
		end      int16
		known    bool
	}{
		"no frame":           {asm.Instructions{asm.LoadMem(asm.R0, asm.R1, -64, asm.DWord), asm.Add.Imm(asm.R0, -400)}, 0, true},
		"a narrow store":     {asm.Instructions{asm.StoreImm(asm.RFP, -12, 1, asm.Word), asm.LoadMem(asm.R0, asm.RFP, -8, asm.DWord)}, -16, true},
		"a load":             {asm.Instructions{asm.LoadMem(asm.R0, asm.RFP, -24, asm.DWord)}, -24, true},
		"a pointer":          {asm.Instructions{asm.StoreMem(asm.RFP, -8, asm.R2, asm.DWord), point, asm.Add.Imm(asm.R1, -40)}, -40, true},
		"a later offset":     {asm.Instructions{point, asm.Add.Imm(asm.R2, -8), asm.Add.Imm(asm.R1, -40)}, 0, false},
		"a last instruction": {asm.Instructions{point}, 0, false},
		"a stored pointer":   {asm.Instructions{asm.StoreMem(asm.RFP, -8, asm.RFP, asm.DWord)}, 0, false},
	} {
		if end, known := frameEnd(c.function); end != c.end || known != c.known {
			t.Errorf("%s: the frame ends at %d, %v; want %d, %v", name, end, known, c.end, c.known)
		}
	}
}
