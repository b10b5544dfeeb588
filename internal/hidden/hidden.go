// Package hidden lets a public type carry a value that only this module can reach: it
// embeds a Field under an unexported alias.
package hidden

import "reflect"

// Field holds the value.
type Field[T any] struct{ value T }

// New wraps a value.
func New[T any](value T) Field[T] { return Field[T]{value} }

// Of returns the value of the Field[T] that holder embeds, if there is one.
func Of[T any](holder any) (value T, ok bool) {
	field, ok := holder.(interface{ reveal() T })
	if !ok || IsNil(holder) {
		return value, false
	}
	return field.reveal(), true
}

func (f Field[T]) reveal() T { return f.value }

// IsNil reports whether an interface is nil, or holds a nil pointer.
func IsNil(value any) bool {
	v := reflect.ValueOf(value)
	return value == nil || v.Kind() == reflect.Pointer && v.IsNil()
}
