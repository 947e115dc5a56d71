package event

// Program is the kernel's description (bpf_prog_info) of a BPF program that was alive during the run.
type Program struct {
	ID   uint32 `json:"id"`
	Name string `json:"name"`
	Type string `json:"type"`
	Tag  string `json:"tag"`
	// Functions is empty where the kernel hides its addresses.
	Functions []Function `json:"functions,omitempty"`
}

// Function is the machine code of one function of a BPF program.
type Function struct {
	Name    string `json:"name,omitempty"`
	Address uint64 `json:"address"`
	Size    uint32 `json:"size"`
	Lines   []Line `json:"lines,omitempty"`
}

// Line gives the source of a function's code from Offset to the next Line.
type Line struct {
	Offset uint32 `json:"offset"`
	File   string `json:"file"`
	Line   uint32 `json:"line"`
}
