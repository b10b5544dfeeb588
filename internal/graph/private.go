package graph

import (
	"reflect"

	"gorgonia.org/gorgonia"
)

// This file holds all that reaches into the private fields of Gorgonia's graphs and nodes. If an upgrade
// takes one away, TestGorgoniasPrivateFields fails.

// privateField returns a field of a graph or a node, or the zero T.
func privateField[T any](holder any, name string) (value T) {
	if field := reflect.ValueOf(holder).Elem().FieldByName(name); field.IsValid() {
		value, _ = reflect.TypeAssert[T](reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem())
	}
	return value
}

// declarations returns a node for each time that g was asked for a variable. A variable
// that is there twice was merged: asked for a second one of the same name, dtype and
// shape, Gorgonia returns the first.
func declarations(g *gorgonia.ExprGraph) gorgonia.Nodes {
	return privateField[gorgonia.Nodes](g, "leaves")
}

// isUnnamed reports whether a variable was made without gorgonia.WithName.
func isUnnamed(variable *gorgonia.Node) bool {
	name := reflect.ValueOf(variable).Elem().FieldByName("name")
	return name.Kind() == reflect.String && name.Len() == 0
}

// places returns g's cache of where each ID is among AllNodes. On a miss, as for every
// new node, Gorgonia searches them all, which makes building a graph quadratic.
func places(g *gorgonia.ExprGraph) map[int64]int { return privateField[map[int64]int](g, "byID") }

// expectNode tells g's cache the place of the node that is added next.
func expectNode(g *gorgonia.ExprGraph) {
	if cache, id := places(g), privateField[uint](g, "counter"); cache != nil && id > 0 {
		cache[int64(id)] = len(g.AllNodes())
	}
}

// Children returns a node's inputs. Gorgonia's public way searches the graph.
func Children(node *gorgonia.Node) gorgonia.Nodes {
	return privateField[gorgonia.Nodes](node, "children")
}

// isGradient reports whether gorgonia.Grad made a node as the gradient of another, wanted or not.
func isGradient(node *gorgonia.Node) bool {
	_, ours := node.Op().(*backwardOp)
	group := privateField[string](node, "group")
	return ours || (group == "gradients" || group == "undifferentiated nodes") && (len(Children(node)) > 0 || len(node.DerivOf()) > 0)
}

// destination returns where a node from gorgonia.Read leaves its value, and nil for any other.
func destination(node *gorgonia.Node) *gorgonia.Value {
	if keyOf(node.Op()) != "readOp" {
		return nil
	}
	return (*gorgonia.Value)(reflect.ValueOf(node.Op()).FieldByName("into").UnsafePointer())
}

// Bind gives a node a value whose dtype, or whose number of rows, may be other than the
// declared ones: gorgonia.UnsafeLet refuses that.
func Bind(node *gorgonia.Node, value gorgonia.Value) {
	field := reflect.ValueOf(node).Elem().FieldByName("boundTo")
	*(*gorgonia.Value)(field.Addr().UnsafePointer()) = value
}
