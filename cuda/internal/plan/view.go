package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// spacing is where the elements of a run lie, by its name in elementwise/view.cuh.
type spacing string

const (
	whole     spacing = "kWhole"
	adjacent  spacing = "kAdjacent"
	repeated  spacing = "kRepeated"
	scattered spacing = "kScattered"
	staged    spacing = "kStaged"
)

// view is a backend.View, as a kernel over a rows x cols matrix takes it.
type view struct {
	content string
	spacing spacing
	// place is the source text of an element's distance from handle.
	place  string
	handle any
	// tensor starts at the view's first element, and has the matrix's shape.
	tensor backend.Tensor
}

func newView(v backend.View, rows, cols int) view {
	w := view{spacing: scattered, place: placeOf(v.Layout, rows, cols)}
	inner, start := v.Layout.Inner(), v.Layout.Start
	inRuns := cols%runLength == 0 && inner.Size%runLength == 0
	stepsByRuns := inRuns && inner.Stride == 1 && !slices.ContainsFunc(v.Layout.Axes[:len(v.Layout.Axes)-1], func(a backend.Axis) bool {
		return a.Stride%runLength != 0
	})
	switch v.Origin {
	case backend.Position:
		const exact = 1 << 24 // so far, FP32 can count along a run
		if w.content, w.handle = "kPositions", uint64(start); stepsByRuns && places(v) == inner.Size && start+inner.Size <= exact {
			w.spacing = adjacent
		}
	case backend.Uniform:
		if w.content, w.handle, w.place = "kUniform", v.Key, fmt.Sprint(start, "+", w.place); stepsByRuns && start%runLength == 0 {
			w.spacing = adjacent
		}
	case backend.Stored:
		w.tensor = v.Tensor.Reshape(rows, cols)
		w.tensor.Offset += start * backend.Bits(v.Tensor.Format) / 8
		switch w.content, w.handle = fmt.Sprint(int(v.Tensor.Format)), w.tensor; {
		case v.Tensor.Format == backend.Int32:
			w.content = "kIntegers"
		case len(v.Layout.Axes) <= 1 && inner.Stride == 1:
			w.spacing, w.place = whole, "0"
		case stepsByRuns && aligned(w.tensor):
			w.spacing = adjacent
		}
	}
	if inner.Stride == 0 && (inRuns || inner.Size%cols == 0) {
		w.spacing = repeated
	}
	return w
}

// placeOf spells Layout.At for the element at row and col, less Start. Sizes are part of
// the text, which turns divisions into products. The outermost is not, so that one module
// serves any number of rows.
func placeOf(l backend.Layout, rows, cols int) string {
	sides, ok := l.Split(rows, cols)
	indices := []string{"row", "col"}
	if !ok {
		sides, indices = [][]backend.Axis{l.Axes}, []string{"(Index(row)*cols+col)"}
	}
	terms := []string{"0"}
	for side, axes := range sides {
		index := indices[side]
		for i, a := range slices.Backward(axes) {
			digit := index
			if i > 0 {
				digit, index = fmt.Sprintf("%s%%%d", index, a.Size), fmt.Sprintf("%s/%d", index, a.Size)
			}
			if a.Stride != 0 {
				terms = append(terms, fmt.Sprintf("Index(%s)*%d", digit, a.Stride))
			}
		}
	}
	return strings.Join(terms, "+")
}

// source is a backend.Source, as elementwise/source.cuh takes it.
type source struct {
	backend.Source
	views []view
}

func newSource(s backend.Source) source {
	planned := source{Source: s}
	for _, v := range s.Inputs {
		planned.views = append(planned.views, newView(v, s.Rows, s.Cols))
	}
	return planned
}

// count returns how many inputs have one of the spacings.
func (s source) count(spacings ...spacing) (count int) {
	for _, v := range s.views {
		if slices.Contains(spacings, v.spacing) {
			count++
		}
	}
	return count
}

// aligned reports whether the source, and tensors of its shape, meet matrix.cuh's ALIGNED.
func (s source) aligned(tensors ...backend.Tensor) bool {
	return s.Cols%runLength == 0 && aligned(tensors...) &&
		!slices.ContainsFunc(s.views, func(v view) bool { return v.spacing == whole && !aligned(v.tensor) })
}

func (s source) defines(more ...any) []string {
	var inputs strings.Builder
	for i, v := range s.views {
		fmt.Fprintf(&inputs, "INPUT(%d,%s,%s,%s)", i, v.content, v.spacing, v.place)
	}
	return append(defines(more...), defines("FORMULA", s.Expr.Steps().CUDA(), "INPUTS", &inputs, "ROUND", s.Format)...)
}

// launchOn is launchSized for a kernel whose first arguments are SOURCE_PARAMETERS.
func (p *plan) launchOn(s source, v variant, g geometry, args ...any) {
	handles := slices.Repeat([]any{uint64(0)}, backend.MostInputs)
	for i, input := range s.views {
		handles[i] = input.handle
	}
	p.launchSized(v, g, slices.Concat([]any{s.Rows, s.Cols}, handles, []any{p.control}, args)...)
}
