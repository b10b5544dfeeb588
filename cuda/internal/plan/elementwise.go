package plan

import (
	"math/bits"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// store writes a source, which has no norm, to a tensor.
func (p *plan) store(s backend.Source, out backend.Tensor) {
	p.scatter(&backend.Scatter{Source: s, Out: backend.ViewOf(out)})
}

func (p *plan) scatter(k *backend.Scatter) {
	shaped := k.Source
	hasRows := func(v backend.View) bool { return len(v.Layout.Axes) > 1 }
	if shaped.Len() <= maxSize && !slices.ContainsFunc(shaped.Inputs, hasRows) && !hasRows(k.Out) {
		shaped.Rows, shaped.Cols = 1, shaped.Len() // whole runs, however short the rows are
	}
	s, out := newSource(shaped), newView(k.Out, shaped.Rows, shaped.Cols)
	var dense backend.Tensor
	if out.spacing == whole {
		dense = out.tensor
	}
	// A thread needs several loads under way to keep the memory busy.
	runs := 1
	if s.count(scattered) == 0 && s.aligned(dense) {
		runs = max(4/max(s.count(whole, adjacent), 1), 1)
	}
	settings := s.defines("OUT", k.Out.Tensor.Format, "OUT_SPACING", out.spacing, "OUT_PLACE", out.place, "RUNS", runs, "ALIGNED", s.aligned(dense))
	g := line(blocksFor(s.Rows*blocksFor(s.Cols, runLength), runs*tileThreads), tileThreads)
	p.launchOn(s, variant{"elementwise/map.cu", "map", settings}, g, out.handle)
}

// reduce cuts a long axis into parts, and then reduces their results in turn.
func (p *plan) reduce(k *backend.Reduce) {
	const runsPerThread = 16
	for k != nil {
		s := newSource(k.Source)
		v := variant{file: "elementwise/reduce.cu", defines: s.defines("MAX", k.Max, "ALIGNED", s.aligned())}
		lanes := min(1<<bits.Len(uint(blocksFor(s.Cols, runLength)-1)), warpLanes)
		var partial backend.Tensor
		if k.Down {
			length, across := runsPerThread*tileThreads/lanes, blocksFor(s.Cols, lanes*runLength)
			partial, k = k.InParts(blocksFor(s.Rows, length), p.scratch)
			v.entry = "reduce_down"
			p.launchOn(s, v, geometry{grid: dim3{x: partial.Rows * across}, block: dim3{x: lanes, y: tileThreads / lanes}}, length, across, partial)
		} else {
			length := runsPerThread * warpLanes * runLength
			partial, k = k.InParts(blocksFor(s.Cols, length), p.scratch)
			v.entry = "reduce_across"
			p.launchOn(s, v, line(blocksFor(partial.Len()*lanes, tileThreads), tileThreads), length, partial.Cols, lanes, partial)
		}
	}
}
