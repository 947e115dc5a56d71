package object

import (
	"testing"

	"github.com/cilium/ebpf/btf"
)

func TestLengthMattersOnlyInAnArrayThatIsRead(t *testing.T) {
	holder := func(width, length uint32) btf.Type {
		array := &btf.Array{Type: &btf.Int{Size: width}, Nelems: length}
		return &btf.Struct{Name: "holder", Members: []btf.Member{{Name: "items", Type: array}}}
	}
	read, unread := Assumption{Path: []string{"items"}}, Assumption{Path: []string{"items"}, Unread: true}
	if read.Describe(holder(8, 9)) == read.Describe(holder(8, 10)) {
		t.Error("an array that is read may change its length")
	}
	if unread.Describe(holder(8, 9)) != unread.Describe(holder(8, 10)) {
		t.Error("an array of which only the offset is taken may not change its length")
	}
	if unread.Describe(holder(8, 9)) == unread.Describe(holder(4, 9)) {
		t.Error("an array may change its elements")
	}
}
