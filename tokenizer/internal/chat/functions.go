package chat

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// A function is a global, a filter or a method. The last two get their subject as args[0].
// One that is given the wrong kind of value panics, which Render makes an error.
type function func(*run, call) (jinja.Value, error)

type call struct {
	args   []jinja.Value
	kwargs map[string]jinja.Value
}

// arg returns an argument by place or by name. None counts as absent.
func (c call) arg(i int, name string) (v jinja.Value, given bool) {
	if v = c.kwargs[name]; i < len(c.args) {
		v = c.args[i]
	}
	return v, !v.IsUndefined() && !v.IsNone()
}

func (c call) integer(i int, name string, otherwise int) int {
	if v, given := c.arg(i, name); given {
		return int(v.AsInt())
	}
	return otherwise
}

// text returns an argument as a template prints it.
func (c call) text(i int, name string) string {
	v, _ := c.arg(i, name)
	return printed(v)
}

func printed(v jinja.Value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsUndefined():
		return ""
	}
	return v.String()
}

var globals = map[string]function{"range": numbers, "namespace": namespace, "strftime_now": strftimeNow, "cycler": refused("cycler")}

// filters and methods take the place of those of the engine's that differ from Python's,
// or that can make far more than they are given.
var filters = map[string]function{
	"trim": strip(true, true), "replace": replace, "tojson": toJSON, "list": list,
	"first": end(0), "last": end(-1), "map": attributes,
	"join": func(r *run, c call) (jinja.Value, error) {
		if _, given := c.arg(2, "attribute"); given {
			return refused("join by attribute")(r, c)
		}
		return join(r, c.args[0], c.text(1, "d"))
	},
}

var methods = map[string]function{
	"strip": strip(true, true), "lstrip": strip(true, false), "rstrip": strip(false, true),
	"startswith": affix(strings.HasPrefix), "endswith": affix(strings.HasSuffix),
	"replace": replace, "split": split,
	"join": func(r *run, c call) (jinja.Value, error) { return join(r, c.args[1], c.args[0].AsString()) },
}

func refused(what string) function {
	return func(*run, call) (jinja.Value, error) {
		return jinja.Undefined(), fmt.Errorf("%s is not supported", what)
	}
}

func numbers(r *run, c call) (jinja.Value, error) {
	from, to, step := c.integer(0, "", 0), c.integer(1, "", 0), c.integer(2, "", 1)
	if len(c.args) == 1 {
		from, to = 0, from
	}
	var items []jinja.Value
	for i := from; step >= 0 && i < to || step <= 0 && i > to; i += step {
		if err := r.spend(1, valueCost); err != nil {
			return jinja.Undefined(), err
		}
		items = append(items, jinja.NewInt(int64(i)))
	}
	return jinja.NewList(items), nil
}

func namespace(r *run, c call) (jinja.Value, error) {
	if len(c.args) > 0 {
		return refused("a namespace made from a mapping")(r, c)
	}
	v := jinja.NewDict()
	v.AsDict().Data[private] = jinja.None()
	for _, key := range slices.Sorted(maps.Keys(c.kwargs)) {
		if err := r.walk(c.kwargs[key], 1); err != nil {
			return jinja.Undefined(), err
		}
		v.AsDict().Set(key, c.kwargs[key])
	}
	return v, nil
}

var layouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "B": "January", "b": "Jan", "d": "02", "-d": "2", "e": "_2",
	"A": "Monday", "a": "Mon", "H": "15", "I": "03", "M": "04", "S": "05", "p": "PM", "F": "2006-01-02", "%": "%",
}

func strftimeNow(r *run, c call) (jinja.Value, error) {
	var out strings.Builder
	for format := c.text(0, "format"); ; {
		before, after, found := strings.Cut(format, "%")
		if out.WriteString(before); !found {
			return jinja.NewString(out.String()), nil
		}
		code := after[:min(len(after), 1)]
		if code == "-" {
			code = after[:min(len(after), 2)]
		}
		if layouts[code] == "" {
			return refused("strftime_now's %"+code)(r, c)
		}
		out.WriteString(r.now.Format(layouts[code]))
		format = after[len(code):]
	}
}

// items returns what a loop over v gives.
func items(r *run, v jinja.Value) (all []jinja.Value, err error) {
	if err := r.spend(length(v), valueCost); err != nil {
		return nil, err
	}
	switch {
	case v.IsString():
		return values(strings.Split(v.AsString(), "")), nil
	case v.IsDict():
		return values(v.AsDict().Keys), nil
	case v.IsUndefined():
		return nil, nil
	case v.IsList():
		return v.AsList().Items, nil
	}
	return nil, errors.New(v.String() + " has no items")
}

func values(texts []string) []jinja.Value {
	all := make([]jinja.Value, len(texts))
	for i, text := range texts {
		all[i] = jinja.NewString(text)
	}
	return all
}

func list(r *run, c call) (jinja.Value, error) {
	all, err := items(r, c.args[0])
	return jinja.NewList(all), err
}

// end returns the filter for the item at 0 or at -1.
func end(index int) function {
	return func(r *run, c call) (jinja.Value, error) {
		all, err := items(r, c.args[0])
		if len(all) == 0 {
			return jinja.Undefined(), err
		}
		return all[(index+len(all))%len(all)], nil
	}
}

func attributes(r *run, c call) (jinja.Value, error) {
	if len(c.args) != 1 || len(c.kwargs) != 1 || strings.Contains(c.text(1, "attribute"), ".") {
		return refused("map with other than one attribute")(r, c)
	}
	all, err := items(r, c.args[0])
	found := make([]jinja.Value, len(all))
	for i, item := range all {
		found[i] = item.AsDict().Data[c.kwargs["attribute"].AsString()]
	}
	return jinja.NewList(found), err
}
