package stack

import (
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp/hotspot"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp/php"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp/python"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp/ruby"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp/v8"
)

// newInterpreters has the runtimes in the order of KT_RUNTIMES, in stack_mixed.h.
func newInterpreters() *interp.Set {
	return interp.NewSet(
		python.New(),
		hotspot.New(),
		v8.New(),
		ruby.New(),
		php.New(),
	)
}
