package main

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// listing collects one package's lines.
type listing struct {
	pkg *types.Package
	// aliases has the public names of hidden types.
	aliases map[*types.TypeName]*types.TypeName
	listed  map[*types.TypeName]bool
	lines   []string
}

func listPackage(p *types.Package, aliases map[*types.TypeName]*types.TypeName) []string {
	l := &listing{pkg: p, aliases: aliases, listed: map[*types.TypeName]bool{}}
	for _, name := range p.Scope().Names() {
		if object := p.Scope().Lookup(name); object.Exported() {
			l.object(object)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(l.lines)))
}

func (l *listing) add(format string, args ...any) {
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

func (l *listing) object(object types.Object) {
	switch o := object.(type) {
	case *types.Const:
		l.add("const %s %s = %s", o.Name(), l.spell(o.Type()), o.Val().ExactString())
	case *types.Var:
		l.add("var %s %s", o.Name(), l.spell(o.Type()))
	case *types.Func:
		l.add("func %s%s", o.Name(), l.signature(o.Signature()))
	case *types.TypeName:
		if named, ok := types.Unalias(o.Type()).(*types.Named); ok && (!o.IsAlias() || l.aliases[named.Obj()] == o) {
			l.named(named)
		} else {
			l.add("type %s = %s", o.Name(), l.spell(o.Type()))
		}
	}
}

// named lists a type and its members, once.
func (l *listing) named(t *types.Named) {
	if l.listed[t.Obj()] {
		return
	}
	l.listed[t.Obj()] = true
	name := l.name(t.Obj())
	declared := name + l.typeParams(t.TypeParams())
	switch under := t.Underlying().(type) {
	case *types.Struct:
		l.add("type %s struct", declared)
		l.fields(name, t, under, map[*types.Struct]bool{})
	case *types.Interface:
		l.add("type %s interface%s", declared, l.demands(under))
	default:
		l.add("type %s %s", declared, l.spell(under))
	}
	switch t.Underlying().(type) {
	case *types.Struct, *types.Array:
		if types.Comparable(t) {
			l.add("type %s is comparable", name)
		}
	}
	l.methods(name, t)
}

// demands spells what it takes to implement an interface. It is one line, so that
// a new method changes it, unless only the interface's own package can implement it.
func (l *listing) demands(t *types.Interface) string {
	var names []string
	for method := range t.Methods() {
		if !method.Exported() {
			return ", sealed"
		}
		names = append(names, method.Name())
	}
	if !t.IsMethodSet() {
		return strings.TrimPrefix(types.TypeString(t, (*types.Package).Name), "interface")
	}
	return " { " + strings.Join(names, ", ") + " }"
}

// fields lists those of s, and of the structs that it embeds, that a selector on owner finds.
func (l *listing) fields(name string, owner types.Type, s *types.Struct, seen map[*types.Struct]bool) {
	seen[s] = true
	for field := range s.Fields() {
		if found, path, _ := types.LookupFieldOrMethod(owner, true, nil, field.Name()); found == field {
			note := ""
			if len(path) > 1 {
				note = ", promoted" // so a composite literal cannot set it
			}
			l.add("type %s struct, %s %s%s", name, field.Name(), l.spell(field.Type()), note)
		}
		inner := field.Type().Underlying()
		if pointer, ok := inner.(*types.Pointer); ok {
			inner = pointer.Elem().Underlying()
		}
		if embedded, ok := inner.(*types.Struct); ok && field.Embedded() && !seen[embedded] {
			l.fields(name, owner, embedded, seen)
		}
	}
}

// methods lists those of t, promoted ones included, and those that only its pointer has.
func (l *listing) methods(name string, t *types.Named) {
	add := func(receiver string, method *types.Selection) {
		if method.Obj().Exported() {
			l.add("method (%s) %s%s", receiver, method.Obj().Name(), l.signature(method.Type().(*types.Signature)))
		}
	}
	ofValue := types.NewMethodSet(t)
	for method := range ofValue.Methods() {
		add(name, method)
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if ofValue.Lookup(method.Obj().Pkg(), method.Obj().Name()) == nil {
			add("*"+name, method)
		}
	}
}
