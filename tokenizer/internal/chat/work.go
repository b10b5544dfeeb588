package chat

import (
	"errors"
	"fmt"
	"time"

	"github.com/ardanlabs/jinja"
)

// A run is the state of one rendering. Work is counted in bytes read or made.
type run struct {
	left  int
	calls int // macros in progress
	now   time.Time
	err   error // kept, since the engine drops the errors of a slice's bounds
}

// valueCost is what any value or round of a loop counts for, beyond its text.
const valueCost = 128

func (r *run) spend(count, each int) error {
	if each > 0 && count > r.left/each {
		return errors.New("it does too much work for a conversation of this size")
	}
	r.left -= count * each
	return nil
}

// walk counts all of a value. Only a namespace can change, and none may be inside another
// value, so a value never holds itself, nor grows after it is counted.
func (r *run) walk(v jinja.Value, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("values are nested over %d deep", maxDepth)
	}
	size := valueCost
	switch {
	case v.IsString():
		size += len(v.AsString())
	case v.IsList():
		for _, item := range v.AsList().Items {
			if err := r.walk(item, depth+1); err != nil {
				return err
			}
		}
	case isNamespace(v) && depth > 0:
		return errors.New("a namespace inside another value is not supported")
	case v.IsDict():
		for _, key := range v.AsDict().Keys {
			size += len(key)
			if err := r.walk(v.AsDict().Data[key], depth+1); err != nil {
				return err
			}
		}
	}
	return r.spend(1, size)
}

func isNamespace(v jinja.Value) bool { return v.IsDict() && v.AsDict().Has(private) }

// length is the number of a value's items, or of a string's bytes.
func length(v jinja.Value) int {
	switch {
	case v.IsString():
		return len(v.AsString())
	case v.IsList():
		return v.AsList().Len()
	case v.IsDict():
		return v.AsDict().Len()
	}
	return 0
}

// meters are the filters that rewriting puts into a template.
var meters = map[string]function{
	"use":  func(r *run, c call) (jinja.Value, error) { return c.args[0], r.walk(c.args[0], 0) },
	"peek": func(r *run, c call) (jinja.Value, error) { return c.args[0], r.spend(length(c.args[0]), 4) },
	"rounds": func(r *run, c call) (jinja.Value, error) {
		return c.args[0], r.spend(length(c.args[0]), valueCost+c.integer(1, "", 0))
	},
	"index": func(_ *run, c call) (jinja.Value, error) {
		if v := c.args[0]; v.IsString() || v.IsInt() && -maxIndex <= v.AsInt() && v.AsInt() <= maxIndex {
			return v, nil
		}
		return jinja.Undefined(), fmt.Errorf("the index %.20s is not supported", c.args[0])
	},
	"number": func(_ *run, c call) (jinja.Value, error) {
		if !c.args[0].IsNumber() {
			return jinja.Undefined(), errors.New("*, % and // are supported only on numbers")
		}
		return c.args[0], nil
	},
	"store": func(r *run, c call) (jinja.Value, error) {
		if !isNamespace(c.args[0]) || len(c.args) != 3 {
			return jinja.Undefined(), errors.New("only a namespace's attribute can be set, and to one value")
		}
		err := r.walk(c.args[2], 1)
		if err == nil {
			c.args[0].AsDict().Set(c.args[1].AsString(), c.args[2])
		}
		return jinja.Undefined(), err
	},
	"enter": func(r *run, c call) (jinja.Value, error) {
		if r.calls++; r.calls > maxDepth {
			return jinja.Undefined(), fmt.Errorf("macros call each other over %d deep", maxDepth)
		}
		return jinja.Undefined(), r.spend(1, valueCost+c.integer(0, "", 0))
	},
	"leave": func(r *run, _ call) (jinja.Value, error) {
		r.calls--
		return jinja.Undefined(), nil
	},
}
