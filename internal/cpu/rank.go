package cpu

import (
	"math/bits"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
)

// bounds is two order statistics of a group.
type bounds struct{ low, high float32 }

// mostPasses is where a quickselect of each row overtakes bubbling eight at once.
const mostPasses = 100

// ranker finds the values of two ranks, from zero, in each row of a view.
type ranker struct {
	in         view
	low, high  int
	magnitudes bool
	keys       span
}

func (p *program) newRanker(in view, low, high int, magnitudes bool) *ranker {
	_, length := in.shape()
	return &ranker{in, low, high, magnitudes, p.scratch.local(simd.Lanes * length)}
}

// find fills found with the bounds of the rows from first on.
func (k *ranker) find(w worker, found []bounds, first int) {
	_, length := k.in.shape()
	values, keys := w.floats(k.keys), backend.As[int32](w.bytes(k.keys))
	fromTop, fromBottom := length-k.high, k.low+1
	if k.low == k.high {
		fromBottom = 0
	}
	for at := 0; at < len(found); at += simd.Lanes {
		rows := min(simd.Lanes, len(found)-at)
		if fromTop+fromBottom > mostPasses {
			k.in.load(simd.Matrix{Data: values, Stride: length}, first+at, 0, rows, length)
			for row := range rows {
				found[at+row] = selectBounds(values[row*length:][:length], k.low, k.high, k.magnitudes)
			}
			continue
		}
		// Each row takes a lane, and each pass of a bubble sort sets one extreme aside.
		k.in.flipped().load(simd.Matrix{Data: values, Stride: simd.Lanes}, 0, first+at, length, rows)
		simd.Keys(keys, values, k.magnitudes)
		for pass := range fromTop + fromBottom {
			simd.Bubble(keys[pass*simd.Lanes:], pass < fromTop)
		}
		highs, lows := keys[(fromTop-1)*simd.Lanes:], keys[(fromTop+fromBottom-1)*simd.Lanes:]
		for row := range rows {
			found[at+row] = bounds{simd.KeyValue(lows[row]), simd.KeyValue(highs[row])}
		}
	}
}

// selectBounds overwrites values.
func selectBounds(values []float32, low, high int, magnitudes bool) bounds {
	keys := backend.As[int32](backend.Bytes(values))
	simd.Keys(keys, values, magnitudes)
	quickselect(keys, high)
	quickselect(keys[:high+1], low)
	return bounds{simd.KeyValue(keys[low]), simd.KeyValue(slices.Max(keys[low : high+1]))}
}

// quickselect puts the key of a rank in its place, with none larger before it and
// none smaller after. It sorts what is left once that is short, or after many poor pivots.
func quickselect(keys []int32, rank int) {
	for tries := 2 * bits.Len(uint(len(keys))); len(keys) > 16 && tries > 0; tries-- {
		a, b, c := keys[0], keys[len(keys)/2], keys[len(keys)-1]
		pivot := max(min(a, b), min(max(a, b), c))
		if below := partition(keys, pivot); rank < below {
			keys = keys[:below]
		} else if upTo := below + partition(keys[below:], pivot+1); rank >= upTo {
			keys, rank = keys[upTo:], rank-upTo
		} else {
			return
		}
	}
	slices.Sort(keys)
}

// partition moves the keys below limit to the front, and counts them.
func partition(keys []int32, limit int32) (below int) {
	for i, key := range keys {
		keys[i], keys[below] = keys[below], key
		if key < limit {
			below++
		}
	}
	return below
}

// columnQuantiles adds a step, and returns where it leaves each column's quantile of |x|.
func (p *program) columnQuantiles(in view, quantile float64) backend.Tensor {
	rows, cols := in.shape()
	rank := numeric.QuantileRank(quantile, rows)
	k, found := p.newRanker(in.flipped(), rank, rank, true), p.scratch.temporary(quant.FP32, cols, 2)
	p.eachBand(newBands(cols, rows, 2*tallBand), func(w worker, r band) {
		k.find(w, backend.Elements[bounds](r.of(found)), r.first)
	})
	return found
}
