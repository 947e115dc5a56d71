package decode

import (
	"errors"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
)

const familyInet, familyInet6 = 2, 10

// Style shows integers.
type Style struct{}
type meaning struct{}

func (m *meaning) operation() (Op, bool) { return Op{}, false }

// Limits bound what is captured.
type Limits struct{ Depth, String int }

// Site is the place that a record comes from.
type Site struct {
	Name string
	Kind probe.Kind
	Func string
	// Signature is called only for a record that holds args or retval. It may be nil.
	Signature func() (*probe.Signature, error)
}

// Binder makes plans.
type Binder struct{}

var errPending = errors.New("not written yet")

// NewBinder returns a binder.
func NewBinder(*object.Object, object.Types, Limits) *Binder { return &Binder{} }

// Record binds a record.
func (b *Binder) Record(*object.Record, Site) (*Plan, error) { return nil, errPending }

// Map binds a map.
func (b *Binder) Map(*object.Map) (key, value *Plan, err error) { return nil, nil, errPending }

// PlanOf returns the plan of a type that uses only markers which need no manifest.
func PlanOf(t btf.Type) (*Plan, error) { return nil, errPending }

// Marshal returns the plan's BTF.
func (p *Plan) Marshal() ([]byte, error) { return nil, errPending }

// Unmarshal rebuilds a plan.
func Unmarshal([]byte) (*Plan, error) { return nil, errPending }
