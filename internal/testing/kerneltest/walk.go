package kerneltest

import (
	"reflect"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// Walk calls visit with each tensor that is present in what root points to: a kernel, or any
// nest of structs and slices. It finds them by reflection, so it owes nothing to what kernels
// declare, and visit may change them.
func Walk(root any, visit func(*backend.Tensor)) { walk(reflect.ValueOf(root).Elem(), visit) }

func walk(v reflect.Value, visit func(*backend.Tensor)) {
	switch {
	case v.Type() == reflect.TypeFor[backend.Tensor]():
		if t := v.Addr().Interface().(*backend.Tensor); t.Present() {
			visit(t)
		}
	case v.Type() == reflect.TypeFor[backend.Kernel]():
		walk(v.Elem().Elem(), visit)
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			walk(field, visit)
		}
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			walk(v.Index(i), visit)
		}
	}
}
