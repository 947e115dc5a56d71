package gogen

import (
	"bytes"
	_ "embed"
	"fmt"
	"go/format"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/lang"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/typed"
)

//go:embed api.go.tmpl
var apiTemplate string

// Stem starts the names of a generated package's files.
const Stem = "ktrace"

// APIFile is the file of the typed API.
const APIFile = Stem + "_api.go"

// api is what the template needs.
type api struct {
	Package, Script, Bytes string
	Depth                  int
	Imports                []string
	Options                []optionField
	Records                []recordType
	Maps                   []mapMethod
	Declarations           []string
}

type optionField struct {
	Field, Type string
	object.Option
}

type recordType struct {
	Index               int
	Name, Place, Fields string
}

// mapMethod has no Key for a map without keys.
type mapMethod struct{ Method, Name, Key, Value string }

// Package returns a Go package for a compiled script, whose out calls follow depth levels of pointers.
func Package(name string, compiled *lang.Result, finder *find.Finder, depth int) (Files, error) {
	manifest := compiled.Manifest
	config, err := object.ResolveConfig(manifest.Config, nil)
	if err != nil {
		return nil, err
	}
	g := &generator{
		manifest: manifest, finder: finder, types: newTypeWriter(),
		binder: event.NewBinder(compiled.Object, finder.Kernel(), config, depth),
		api:    api{Package: name, Script: filepath.Base(manifest.Sources[0].Name), Bytes: BytesVariable(Stem), Depth: depth},
	}
	g.addOptions()
	if err := g.addRecords(); err != nil {
		return nil, err
	}
	if err := g.addMaps(); err != nil {
		return nil, err
	}
	source, err := g.source()
	if err != nil {
		return nil, err
	}
	files := Files{APIFile: source}
	return files, files.AddObject(name, Stem, compiled)
}

type generator struct {
	manifest *object.Manifest
	finder   *find.Finder
	binder   *event.Binder
	types    *typeWriter
	api      api
}

func (g *generator) source() ([]byte, error) {
	g.api.Declarations, g.api.Imports = g.types.declarations, g.types.sortedImports()
	oneLine := func(text string) string { return strings.Join(strings.Fields(strings.ToValidUTF8(text, "?")), " ") }
	parsed, err := template.New("api").Funcs(template.FuncMap{"oneLine": oneLine}).Parse(apiTemplate)
	if err != nil {
		return nil, err
	}
	var source bytes.Buffer
	if err := parsed.Execute(&source, g.api); err != nil {
		return nil, err
	}
	return format.Source(source.Bytes())
}

func (g *generator) addOptions() {
	goTypes := map[object.ValueType]string{object.Bool: "bool", object.Int: "int64", object.Uint: "uint64", object.String: "string"}
	fields := newScope("Options")
	for _, option := range g.manifest.Options {
		g.api.Options = append(g.api.Options, optionField{fields.declare(option.Name, "Option"), goTypes[option.Type], option})
	}
}

func (g *generator) addRecords() error {
	var done []int
	for _, block := range g.manifest.Blocks {
		for _, program := range block.Programs {
			for _, index := range program.Records {
				if g.manifest.Records[index].Action != object.Out || slices.Contains(done, index) {
					continue
				}
				done = append(done, index)
				if err := g.addRecord(index, block, g.sitesOf(block, index)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// sitesOf returns the sites that send a record on this machine, or nil if some are known only at load.
func (g *generator) sitesOf(block object.Block, record int) (senders []*probe.Site) {
	for _, p := range block.Probes {
		pattern, err := probe.Parse(p.Pattern)
		if err != nil || strings.Contains(p.Pattern, "$") {
			return nil
		}
		sites, err := g.finder.Sites(pattern)
		if err != nil {
			return nil
		}
		for _, site := range sites {
			signature, _ := site.Signature() // a site without one fits only the programs that need none
			i := slices.IndexFunc(block.Programs, func(p object.Program) bool { return p.Kind == site.Kind && p.Fits(signature) == nil })
			if i >= 0 && slices.Contains(block.Programs[i].Records, record) {
				senders = append(senders, site)
			}
		}
	}
	return senders
}

func (g *generator) addRecord(index int, block object.Block, sites []*probe.Site) error {
	var roots []*decode.Type
	places := []event.Site{{}}
	if len(sites) > 0 {
		places = nil
	}
	for _, site := range sites {
		places = append(places, event.Site{Name: site.Name, Kind: site.Kind, Func: site.Func, Signature: site.Signature})
	}
	for _, place := range places {
		schema, err := g.binder.Record(index, place)
		if err != nil {
			return err
		}
		roots = append(roots, schema.Plan.Root)
	}

	name := g.types.names.declare(recordName(block.Probes[0].Pattern), "Out")
	fields := newScope("Header", "Head")
	var body strings.Builder
	for i, member := range roots[0].Members {
		field := fields.declare(member.Name, "Value")
		// Only args and retval can differ from site to site.
		goType := "any"
		if !slices.ContainsFunc(roots[1:], func(root *decode.Type) bool { return !sameGoType(member.Type, root.Members[i].Type) }) &&
			(len(sites) > 0 || g.manifest.Records[index].Fields[i].Name != "retval") {
			goType = g.types.goType(member.Type, name+field)
		}
		body.WriteString(fieldLine(field, goType, member.Name))
	}
	place := g.manifest.Sources.Place(g.manifest.Records[index].Span)
	g.api.Records = append(g.api.Records, recordType{index, name, fmt.Sprintf("%s:%d", filepath.Base(place.File), place.Line), body.String()})
	return nil
}

// recordName names a record after the last part of a probe that has a word in it.
func recordName(pattern string) string {
	for _, part := range slices.Backward(strings.Split(pattern, ":")) {
		if strings.IndexAny(part, "0123456789") != 0 && identifier(part) != "" {
			return part
		}
	}
	return ""
}

func (g *generator) addMaps() error {
	methods := newScope()
	for i, m := range g.manifest.Maps {
		schema, err := g.binder.Map(i)
		if err != nil {
			return err
		}
		name := methods.declare(m.Name, "Map")
		method := mapMethod{Method: name + "Map", Name: m.Name}
		if m.Name == "@" {
			method.Method = name
		}
		if m.Keyed {
			method.Key = g.types.goType(schema.Key.Root, name+"Key")
		}
		if aggregate := typed.AggregateType(schema); aggregate != nil {
			method.Value = g.types.use(aggregate)
		} else {
			method.Value = g.types.goType(schema.Value.Root, name+"Value")
		}
		g.api.Maps = append(g.api.Maps, method)
	}
	return nil
}
