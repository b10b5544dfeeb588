package weights

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"weak"

	"gorgonia.org/gorgonia"
)

// params maps weak.Pointer[gorgonia.Node] to a *Param: a node has no field for it.
var params sync.Map

// Attach makes a variable stand for p, for as long as it lives, and gives it p's value.
func (p *Param) Attach(node *gorgonia.Node) error {
	key := weak.Make(node)
	params.Store(key, p)
	runtime.AddCleanup(node, func(key weak.Pointer[gorgonia.Node]) { params.Delete(key) }, key)
	p.nodes = append(p.nodes, key)
	return gorgonia.Let(node, p.Value())
}

// ParamOf returns the parameter that node stands for, or nil.
func ParamOf(node *gorgonia.Node) *Param {
	held, _ := params.Load(weak.Make(node))
	param, _ := held.(*Param)
	return param
}

// Nodes returns p's variables that are alive. The last is in the graph that was made, or
// differentiated on the tape, most recently.
func (p *Param) Nodes() (nodes []*gorgonia.Node) {
	p.nodes = slices.DeleteFunc(p.nodes, func(pointer weak.Pointer[gorgonia.Node]) bool {
		node := pointer.Value()
		if node != nil {
			nodes = append(nodes, node)
		}
		return node == nil
	})
	return nodes
}

// NoteGradient makes node the last of Nodes.
func (p *Param) NoteGradient(node *gorgonia.Node) {
	key := weak.Make(node)
	p.nodes = append(slices.DeleteFunc(p.nodes, func(other weak.Pointer[gorgonia.Node]) bool { return other == key }), key)
}

func (p *Param) rebind() (err error) {
	for _, node := range p.Nodes() {
		err = errors.Join(err, gorgonia.Let(node, p.Value()))
	}
	return err
}

// AdoptLet notices a gorgonia.Let on any of the parameter's nodes.
func (p *Param) AdoptLet() error {
	for _, pointer := range p.nodes {
		if node := pointer.Value(); node != nil && node.Value() != nil && node.Value() != p.Value() {
			return p.adopt(node.Value())
		}
	}
	return nil
}
