package object

import (
	"bytes"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
)

// Object is a compiled script.
type Object struct {
	ELF      []byte
	Manifest *Manifest
	// Spec is shared: copy it before changing it.
	Spec *ebpf.CollectionSpec
}

// Load reads an object from the bytes of its ELF file.
func Load(file []byte) (*Object, error) {
	manifest, err := readManifest(file)
	if err != nil {
		return nil, fmt.Errorf("not a usable ktrace object: %w", err)
	}
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(file))
	if err != nil {
		return nil, fmt.Errorf("not a usable ktrace object: %w", err)
	}
	return &Object{ELF: file, Manifest: manifest, Spec: spec}, nil
}

func readManifest(file []byte) (*Manifest, error) {
	parsed, err := elf.NewFile(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	section := parsed.Section(Section)
	if section == nil {
		return nil, errors.New("it has no manifest")
	}
	text, err := section.Data()
	if err != nil {
		return nil, err
	}
	var manifest Manifest
	err = json.Unmarshal(bytes.TrimRight(text, "\x00"), &manifest)
	if err == nil && manifest.Version != Version {
		return nil, fmt.Errorf("it has version %d, and this ktrace runs version %d: compile its script again", manifest.Version, Version)
	}
	if err != nil {
		return nil, fmt.Errorf("its manifest is damaged: %w", err)
	}
	return &manifest, nil
}
