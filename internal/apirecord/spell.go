package main

import (
	"cmp"
	"fmt"
	"go/types"
	"iter"
	"strings"
)

// spell is types.TypeString without what may change freely: the names of parameters,
// and which alias was used. It also lists any hidden type that has no public name,
// since a program that gets such a value can use its members.
func (l *listing) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if isHidden(t.Obj()) && l.aliases[t.Obj()] == nil {
			l.named(t.Origin())
		}
		return l.name(t.Obj()) + bracketed(join(t.TypeArgs().Types(), l.spell))
	case *types.Pointer:
		return "*" + l.spell(t.Elem())
	case *types.Slice:
		return "[]" + l.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), l.spell(t.Elem()))
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", l.spell(t.Key()), l.spell(t.Elem()))
	case *types.Chan:
		return map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + l.spell(t.Elem())
	case *types.Signature:
		return "func" + l.signature(t)
	case *types.Interface:
		if t.Empty() {
			return "any"
		}
	}
	return types.TypeString(types.Unalias(t), (*types.Package).Name)
}

func (l *listing) name(t *types.TypeName) string {
	if t = cmp.Or(l.aliases[t], t); t.Pkg() == nil || t.Pkg() == l.pkg {
		return t.Name()
	}
	return t.Pkg().Name() + "." + t.Name()
}

func (l *listing) signature(s *types.Signature) string {
	variable := func(v *types.Var) string {
		if s.Variadic() && v == s.Params().At(s.Params().Len()-1) {
			return "..." + strings.TrimPrefix(l.spell(v.Type()), "[]")
		}
		return l.spell(v.Type())
	}
	results := join(s.Results().Variables(), variable)
	if s.Results().Len() > 1 {
		results = "(" + results + ")"
	}
	return strings.TrimSpace(fmt.Sprintf("%s(%s) %s", l.typeParams(s.TypeParams()), join(s.Params().Variables(), variable), results))
}

func (l *listing) typeParams(list *types.TypeParamList) string {
	return bracketed(join(list.TypeParams(), func(p *types.TypeParam) string { return p.Obj().Name() + " " + l.spell(p.Constraint()) }))
}

func bracketed(list string) string {
	if list == "" {
		return ""
	}
	return "[" + list + "]"
}

func join[T any](items iter.Seq[T], spell func(T) string) string {
	var words []string
	for item := range items {
		words = append(words, spell(item))
	}
	return strings.Join(words, ", ")
}
