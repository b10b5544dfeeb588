package graph

import (
	"errors"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/lower"
)

// slice counts the places as Gorgonia's shapes do, which drop a last step that is not whole.
func (n stockNode) slice() lower.Range {
	axis := n.integer("along")
	start, end, step, _ := tensor.SliceDetails(n.Op().(interface{ IsSlice() tensor.Slice }).IsSlice(), Children(n.Node)[0].Shape()[axis])
	step = max(step, 1)
	return lower.Range{Axis: axis, Start: start, Count: max((end-start)/step, 1), Step: step}
}

// Gorgonia hashes a slice's bounds as single bytes, and takes slices of one hash and shape for one node.
const slicePeriod = 256

const mergedSlices = "slices that lie a multiple of 256 apart are one and the same to Gorgonia"

// checkedSlice refuses what looks like a tensor's equal parts, the later ones merged into the
// earlier: every part that can have a node of its own has one, and there is room for more.
func (n stockNode) checkedSlice() (lower.Rule, error) {
	g, whole := n.slice(), Children(n.Node)[0]
	side, distinct := whole.Shape()[g.Axis], slicePeriod/min(g.Count&-g.Count, slicePeriod)
	if isGradient(n.Node) || side%g.Count != 0 || side/g.Count <= distinct {
		return lower.Slice(g), nil
	}
	parts := 0
	for reader := range readersOf(whole) {
		if keyOf(reader.Op()) == "sliceOp" {
			if other := asStock(reader).slice(); other.Axis == g.Axis && other.Count == g.Count && other.Start%g.Count == 0 {
				parts++
			}
		}
	}
	// One or two parts may well be all that was asked for, unless one is read again.
	if parts >= distinct && (distinct > 2 || n.uses() > 1) {
		return nil, errors.New(mergedSlices + ", and this tensor seems to be cut into such parts: use autograd.Slice")
	}
	return lower.Slice(g), nil
}

// uses counts the times that the forward pass reads a node.
func (n stockNode) uses() (count int) {
	for reader := range readersOf(n.Node) {
		if keyOf(reader.Op()) != "sizeOp" && (reader.Deriv() != nil || n.Deriv() == nil) {
			count += len(slices.DeleteFunc(slices.Clone(Children(reader)), func(child *gorgonia.Node) bool { return child != n.Node }))
		}
	}
	return count
}

func readersOf(node *gorgonia.Node) map[*gorgonia.Node]bool {
	readers := map[*gorgonia.Node]bool{}
	for to := node.Graph().To(node.ID()); to.Next(); {
		readers[to.Node().(*gorgonia.Node)] = true
	}
	return readers
}

// checkedConcat refuses parts that gorgonia.Grad has given one slice of the gradient.
func (n stockNode) checkedConcat() (lower.Rule, error) {
	axis, start, seen := n.integer("axis"), 0, map[[2]int]bool{}
	for _, part := range Children(n.Node) {
		hash := [2]int{start % slicePeriod, part.Shape()[axis]}
		if seen[hash] && n.Deriv() != nil && part.Deriv() != nil {
			return nil, errors.New(mergedSlices + ", so two of its parts would get one gradient: use autograd.Concat")
		}
		seen[hash], start = true, start+part.Shape()[axis]
	}
	return lower.Concatenate(axis), nil
}
