package recipe

import (
	"fmt"
	"slices"
	"strings"
)

// catalog holds the values of one kind of name, in the order users see them.
type catalog[T any] []entry[T]

type entry[T any] struct {
	name  string
	value T
}

func (c catalog[T]) names() []string {
	names := make([]string, len(c))
	for i, e := range c {
		names[i] = e.name
	}
	return names
}

// find looks a name up; kind says, in the error, what the name should have been.
func (c catalog[T]) find(kind, name string) (T, error) {
	names := c.names()
	if i := slices.Index(names, normalize(name)); i >= 0 {
		return c[i].value, nil
	}
	var none T
	return none, fmt.Errorf("unknown %s %q: use %s", kind, name, either(names))
}

func normalize(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// either lists choices as "a, b or c".
func either(choices []string) string {
	last := len(choices) - 1
	if last == 0 {
		return choices[0]
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}
