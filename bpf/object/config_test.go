package object_test

import (
	"strings"
	"testing"

	"github.com/ktrace/ktrace/bpf/object"
)

func TestConfigPrecedence(t *testing.T) {
	for _, test := range []struct {
		script, env map[string]string
		want        int
	}{
		{want: 1024},
		{script: map[string]string{"max_strlen": "0x10"}, want: 16},
		{script: map[string]string{"max_strlen": "16"}, env: map[string]string{"BPFTRACE_MAX_STRLEN": "32"}, want: 32},
		{env: map[string]string{"BPFTRACE_STRLEN": "200"}, want: 200},
		{env: map[string]string{"BPFTRACE_STRLEN": "200", "BPFTRACE_MAX_STRLEN": "32"}, want: 32},
		{env: map[string]string{"BPFTRACE_MAX_STRLEN": "32", "KTRACE_MAX_STRLEN": "64"}, want: 64},
	} {
		config, err := object.ResolveConfig(test.script, func(name string) string { return test.env[name] })
		if err != nil || config.MaxStrlen != test.want {
			t.Errorf("%+v: got %d, %v", test, config.MaxStrlen, err)
		}
	}
}

func TestBadEnvironmentIsNamed(t *testing.T) {
	for variable, value := range map[string]string{
		"BPFTRACE_MAX_STRLEN": "0", "KTRACE_MAX_MAP_KEYS": "many", "BPFTRACE_STACK_MODE": "fancy", "KTRACE_CPP_DEMANGLE": "maybe",
	} {
		_, err := object.ResolveConfig(nil, func(name string) string { return map[string]string{variable: value}[name] })
		if err == nil || !strings.HasPrefix(err.Error(), variable+": ") {
			t.Errorf("%s=%s: got %v", variable, value, err)
		}
	}
}
