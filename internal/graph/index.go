package graph

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"weak"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/lower"
)

// index is what our ops need to know of a whole graph. It is kept up to date as the
// graph grows, so that adding an op does not cost a pass over all the others. It
// names no node, which would keep the graph alive.
type index struct {
	// newest is the ID of the last node that was taken in, and declared counts the declarations.
	newest   int64
	declared int
	hashes   map[uint32]bool
	// applied counts our ops by name.
	applied map[string]int
	// trains says that the graph was differentiated, and declaresBF16 that it has such a variable.
	trains, declaresBF16 bool
	// halves has the IDs of the nodes that are BF16 because an embedding is, and readsHalves
	// says that one is read by a stock op other than Add.
	halves      map[int64]bool
	readsHalves bool
	// unnamed has the IDs of the variables without a name. merged has those that
	// were declared more than once, with the error that says so.
	unnamed map[int64]bool
	merged  map[int64]error
	// firstMerged is the earliest of those errors.
	firstMerged error
}

// indices maps weak.Pointer[gorgonia.ExprGraph] to *index: a graph has no field for it.
var indices sync.Map

func indexOf(g *gorgonia.ExprGraph) *index {
	key := weak.Make(g)
	held, ok := indices.Load(key)
	if !ok {
		held = &index{
			newest: -1, hashes: map[uint32]bool{}, applied: map[string]int{},
			halves: map[int64]bool{}, unnamed: map[int64]bool{}, merged: map[int64]error{},
		}
		indices.Store(key, held)
		runtime.AddCleanup(g, func(key weak.Pointer[gorgonia.ExprGraph]) { indices.Delete(key) }, key)
	}
	x := held.(*index)
	x.takeNodes(g)
	x.takeDeclarations(g)
	return x
}

func (x *index) takeNodes(g *gorgonia.ExprGraph) {
	all, cache := g.AllNodes(), places(g)
	first := len(all)
	for first > 0 && all[first-1].ID() > x.newest {
		first--
	}
	for i, node := range all[first:] {
		x.newest, x.hashes[node.Hashcode()] = max(x.newest, node.ID()), true
		x.trains, x.declaresBF16 = x.trains || isGradient(node), x.declaresBF16 || node.IsVar() && node.Dtype() == BF16
		if x.followHalves(node); cache != nil {
			cache[node.ID()] = first + i
		}
	}
}

func (x *index) followHalves(node *gorgonia.Node) {
	reads := slices.ContainsFunc(Children(node), func(child *gorgonia.Node) bool { return x.halves[child.ID()] })
	switch op := node.Op().(type) {
	case *forwardOp:
		if op.Placement == LikeInputs && !node.IsScalar() && (op.Starts == lower.BF16 || op.Starts == lower.Weak && reads) {
			x.halves[node.ID()] = true
		}
	case labelled:
	default:
		if reads && IsAdd(node) {
			x.halves[node.ID()] = true
		} else if reads {
			x.readsHalves = true
		}
	}
}

// Trains reports whether g has a backward pass.
func Trains(g *gorgonia.ExprGraph) bool { return indexOf(g).trains }

// ReadsHalves reports whether a stock op reads what follows from a BF16 embedding. On the
// tape, that must then go by way of the host.
func ReadsHalves(g *gorgonia.ExprGraph) bool { return indexOf(g).readsHalves }

// takeDeclarations finds the variables that Gorgonia has merged. A name that is repeated may be meant.
func (x *index) takeDeclarations(g *gorgonia.ExprGraph) {
	all := declarations(g)
	for _, node := range all[x.declared:] {
		if !node.IsVar() || !isUnnamed(node) {
			continue
		}
		if x.unnamed[node.ID()] {
			x.merged[node.ID()] = fmt.Errorf("two variables that are %v %v have no name, so Gorgonia has made them one: "+
				"name each with gorgonia.WithName", node.Dtype(), node.Shape())
			x.firstMerged = cmp.Or(x.firstMerged, x.merged[node.ID()])
		}
		x.unnamed[node.ID()] = true
	}
	x.declared = len(all)
}

// checkInputs refuses an op that would be a merged variable's second reader.
func (x *index) checkInputs(inputs []*gorgonia.Node) error {
	for i, input := range inputs {
		if err := x.merged[input.ID()]; err != nil && (input.Graph().To(input.ID()).Len() > 0 || slices.Contains(inputs[:i], input)) {
			return err
		}
	}
	return nil
}

// CheckVariables refuses to run a graph with any merged variable, whatever reads it.
func CheckVariables(g *gorgonia.ExprGraph) error { return indexOf(g).firstMerged }
