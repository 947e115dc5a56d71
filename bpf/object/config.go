package object

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Config is the config variables, after the script and the environment have had their say.
type Config struct {
	// These act when the script is compiled.
	MaxStrlen int
	StackMode string
	License   string
	// ProbeInline has a kprobe on a function fire also in its copies, and where it is inlined.
	ProbeInline bool

	// These act when it runs. A number that is 0 leaves the choice to the runtime.
	MaxMapKeys      int
	MaxMapBytes     int
	MaxProbes       int
	MaxSeries       int
	MaxPrograms     int
	MaxCatBytes     int
	RingPages       int
	LogSize         int
	MissingProbes   string // error, warn or ignore; "" is warn while any probe of the block exists
	Mechanism       string // auto, fentry, multi or single
	TruncTrailer    string
	PrintMapsOnExit bool
	Demangle        bool
	ShowDebugInfo   bool
	ShowBlocked     bool
	// KernelUretprobe lets the kernel replace the return address of a function whose returns cannot all be seen otherwise.
	KernelUretprobe bool
	// CalleesOf names, with commas between, the options whose functions a search for callees starts from.
	CalleesOf string
	// Tool names the built-in tool whose Go code runs beside the script.
	Tool string

	// These are for bpftrace's own workings. A script can read them back, and they have no effect.
	LazySymbols  bool
	OnStackLimit int

	// Unstable holds error, warn or enable for each unstable_ variable that is set.
	Unstable map[string]string
}

// LongestString bounds max_strlen, so that a string always fits a record.
const LongestString = 32 << 10

type setter func(value string) error

func (c *Config) setters() map[string]setter {
	const most = 1 << 30
	var unusedText string
	setters := map[string]setter{
		"max_strlen":         number(&c.MaxStrlen, 1, LongestString),
		"stack_mode":         choice(&c.StackMode, "bpftrace", "perf", "raw", "build_id"),
		"license":            choice(&c.License, "GPL", "GPL v2", "GPL and additional rights", "Dual BSD/GPL", "Dual MIT/GPL", "Dual MPL/GPL"),
		"max_map_keys":       number(&c.MaxMapKeys, 1, most),
		"max_map_bytes":      number(&c.MaxMapBytes, 1, 1<<40),
		"max_probes":         number(&c.MaxProbes, 1, most),
		"max_series":         number(&c.MaxSeries, 1, most),
		"max_bpf_progs":      number(&c.MaxPrograms, 1, most),
		"max_cat_bytes":      number(&c.MaxCatBytes, 0, most),
		"perf_rb_pages":      number(&c.RingPages, 1, 1<<18),
		"log_size":           number(&c.LogSize, 0, most),
		"missing_probes":     choice(&c.MissingProbes, "error", "warn", "ignore"),
		"view":               choice(&unusedText, "brief", "full"), // the command reads it from the manifest
		"format":             choice(&unusedText, "text", "calls"), // likewise
		"terminal_format":    choice(&unusedText, "text", "calls"),
		"show_blocked":       flag(&c.ShowBlocked),
		"probe_inline":       flag(&c.ProbeInline),
		"kernel_uretprobe":   flag(&c.KernelUretprobe),
		"callees_of":         func(value string) error { c.CalleesOf = value; return nil },
		"tool":               func(value string) error { c.Tool = value; return nil },
		"mechanism":          choice(&c.Mechanism, "auto", "fentry", "multi", "single"),
		"str_trunc_trailer":  func(value string) error { c.TruncTrailer = value; return nil },
		"print_maps_on_exit": flag(&c.PrintMapsOnExit),
		"cpp_demangle":       flag(&c.Demangle),
		"show_debug_info":    flag(&c.ShowDebugInfo),
		"cache_user_symbols": choice(&unusedText, "PER_PROGRAM", "PER_PID", "NONE", "0", "1"),
		"lazy_symbolication": flag(&c.LazySymbols),
		"on_stack_limit":     number(&c.OnStackLimit, 0, most),
	}
	for _, feature := range []string{"tseries", "dw_ustack", "map_decl", "macro", "import", "import_statement", "addr", "typeinfo"} {
		setters["unstable_"+feature] = func(value string) error {
			var level string
			err := choice(&level, "error", "warn", "enable", "1", "0", "true", "false")(value)
			c.Unstable[feature] = level
			return err
		}
	}
	return setters
}

// ConfigNames lists the config variables.
func ConfigNames() []string { return slices.Sorted(maps.Keys(new(Config).setters())) }

// ConfigName returns the usual spelling of a variable's name, as in BPFTRACE_STRLEN or STACK_MODE.
func ConfigName(name string) string {
	name = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(name), "bpftrace_"), "ktrace_")
	if current, renamed := formerNames[name]; renamed {
		return current
	}
	return name
}

var formerNames = map[string]string{"strlen": "max_strlen", "map_keys_max": "max_map_keys", "cat_bytes_max": "max_cat_bytes"}

// ResolveConfig applies a script's variables to the defaults, and then those of
// the environment: KTRACE_NAME, else BPFTRACE_NAME. getenv may be nil.
func ResolveConfig(script map[string]string, getenv func(string) string) (Config, error) {
	config := Config{
		MaxStrlen: 1024, StackMode: "bpftrace", License: "Dual BSD/GPL", MaxCatBytes: 10240, Mechanism: "auto",
		LazySymbols: true, OnStackLimit: 32, TruncTrailer: "..", PrintMapsOnExit: true, Demangle: true, ShowDebugInfo: true, Unstable: map[string]string{},
	}
	setters := config.setters()
	for _, name := range slices.Sorted(maps.Keys(script)) {
		set, known := setters[name]
		if !known {
			return config, fmt.Errorf("there is no config variable %q", name)
		}
		if err := set(script[name]); err != nil {
			return config, fmt.Errorf("%s: %w", name, err)
		}
	}
	if getenv == nil {
		return config, nil
	}
	for _, name := range append(slices.Sorted(maps.Keys(formerNames)), ConfigNames()...) {
		for _, prefix := range []string{"BPFTRACE_", "KTRACE_"} {
			variable := prefix + strings.ToUpper(name)
			if value := getenv(variable); value != "" {
				if err := setters[ConfigName(name)](value); err != nil {
					return config, fmt.Errorf("%s: %w", variable, err)
				}
			}
		}
	}
	return config, nil
}

func number(dst *int, least, most int) setter {
	return func(value string) error {
		n, err := strconv.ParseInt(value, 0, 64)
		if err != nil || n < int64(least) || n > int64(most) {
			return fmt.Errorf("%q is not a number from %d to %d", value, least, most)
		}
		*dst = int(n)
		return nil
	}
}

func flag(dst *bool) setter {
	return func(value string) error {
		on, err := strconv.ParseBool(value)
		if err != nil {
			return fmt.Errorf("%q is neither true nor false", value)
		}
		*dst = on
		return nil
	}
}

func choice(dst *string, choices ...string) setter {
	return func(value string) error {
		i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, value) })
		if i < 0 {
			return fmt.Errorf("%q is not one of: %s", value, strings.Join(choices, ", "))
		}
		*dst = choices[i]
		return nil
	}
}
