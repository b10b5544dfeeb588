package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

func strip(left, right bool) function {
	return func(_ *run, c call) (jinja.Value, error) {
		text, drop := c.text(0, ""), isSpace
		if set, given := c.arg(1, "chars"); given {
			dropped := map[rune]bool{}
			for _, r := range set.AsString() {
				dropped[r] = true
			}
			drop = func(r rune) bool { return dropped[r] }
		}
		if left {
			text = strings.TrimLeftFunc(text, drop)
		}
		if right {
			text = strings.TrimRightFunc(text, drop)
		}
		return jinja.NewString(text), nil
	}
}

// affix takes a string or a tuple of them.
func affix(has func(text, affix string) bool) function {
	return func(r *run, c call) (jinja.Value, error) {
		if len(c.args) != 2 {
			return refused("startswith or endswith with bounds")(r, c)
		}
		choices := c.args[1:]
		if c.args[1].IsList() {
			choices = c.args[1].AsList().Items
		}
		return jinja.NewBool(slices.ContainsFunc(choices, func(v jinja.Value) bool { return has(c.args[0].AsString(), v.AsString()) })), nil
	}
}

func replace(r *run, c call) (jinja.Value, error) {
	text, old, with := c.text(0, ""), c.text(1, "old"), c.text(2, "new")
	if err := r.spend(strings.Count(text, old), len(with)); err != nil {
		return jinja.Undefined(), err
	}
	return jinja.NewString(strings.Replace(text, old, with, c.integer(3, "count", -1))), nil
}

func split(r *run, c call) (jinja.Value, error) {
	text, cuts := c.args[0].AsString(), c.integer(2, "maxsplit", -1)
	separator, given := c.arg(1, "sep")
	if given && separator.AsString() == "" {
		return jinja.Undefined(), errors.New("split has an empty separator")
	}
	var parts []string
	for more := true; more; cuts-- {
		if err := r.spend(1, valueCost); err != nil {
			return jinja.Undefined(), err
		}
		var at, size int
		if given {
			at, size = strings.Index(text, separator.AsString()), len(separator.AsString())
		} else if text = strings.TrimLeftFunc(text, isSpace); text == "" {
			break
		} else {
			at = strings.IndexFunc(text, isSpace)
		}
		if more = at >= 0 && cuts != 0; !more {
			at, size = len(text), 0
		}
		parts, text = append(parts, text[:at]), text[at+size:]
	}
	return jinja.NewList(values(parts)), nil
}

func join(r *run, v jinja.Value, separator string) (jinja.Value, error) {
	all, err := items(r, v)
	if err = errors.Join(err, r.spend(len(all), len(separator))); err != nil {
		return jinja.Undefined(), err
	}
	texts := make([]string, len(all))
	for i, item := range all {
		texts[i] = printed(item)
	}
	return jinja.NewString(strings.Join(texts, separator)), nil
}

// toJSON is Python's json.dumps. encoding/json spaces and escapes otherwise, and sorts keys.
func toJSON(r *run, c call) (jinja.Value, error) {
	ascii, _ := c.arg(1, "ensure_ascii")
	sorted, _ := c.arg(4, "sort_keys")
	w := jsonWriter{run: r, indent: c.integer(2, "indent", -1), comma: ", ", colon: ": ", sorted: sorted.IsTruthy()}
	if w.indent >= 0 {
		w.comma = ","
	}
	if pair, given := c.arg(3, "separators"); given {
		w.comma, w.colon = pair.AsList().Get(0).AsString(), pair.AsList().Get(1).AsString()
	}
	if ascii.IsTruthy() || w.indent > maxDepth {
		return refused("tojson with ensure_ascii or so large an indent")(r, c)
	}
	err := w.value(c.args[0], 0)
	return jinja.NewString(w.String()), err
}

type jsonWriter struct {
	strings.Builder
	run          *run
	indent       int // or -1 for one line
	comma, colon string
	sorted       bool
}

var jsonEscapes = func() *strings.Replacer {
	pairs := []string{`"`, `\"`, `\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`, "\b", `\b`, "\f", `\f`}
	for r := range ' ' {
		pairs = append(pairs, string(r), fmt.Sprintf(`\u%04x`, r))
	}
	return strings.NewReplacer(pairs...)
}()

func (w *jsonWriter) value(v jinja.Value, depth int) error {
	switch {
	case v.IsString():
		w.WriteString(`"` + jsonEscapes.Replace(v.AsString()) + `"`)
	case v.IsNone():
		w.WriteString("null")
	case v.IsBool(), v.IsInt():
		w.WriteString(strings.ToLower(v.String()))
	case v.IsList():
		return w.container("[]", v.AsList().Len(), depth, func(i int) jinja.Value { return v.AsList().Get(i) })
	case v.IsDict():
		keys := v.AsDict().Keys
		if w.sorted {
			keys = slices.Sorted(slices.Values(keys))
		}
		return w.container("{}", len(keys), depth, func(i int) jinja.Value {
			w.WriteString(`"` + jsonEscapes.Replace(keys[i]) + `"` + w.colon)
			return v.AsDict().Data[keys[i]]
		})
	default:
		return fmt.Errorf("tojson of %s is not supported", v)
	}
	return nil
}

func (w *jsonWriter) container(brackets string, count, depth int, item func(int) jinja.Value) error {
	if err := w.run.spend(count, len(w.comma)+len(w.colon)+max(w.indent, 0)*(depth+1)); err != nil {
		return err
	}
	newline := func(depth int) {
		if w.indent >= 0 && count > 0 {
			w.WriteString("\n" + strings.Repeat(" ", w.indent*depth))
		}
	}
	w.WriteByte(brackets[0])
	for i := range count {
		if i > 0 {
			w.WriteString(w.comma)
		}
		newline(depth + 1)
		if err := w.value(item(i), depth+1); err != nil {
			return err
		}
	}
	newline(depth)
	w.WriteByte(brackets[1])
	return nil
}
