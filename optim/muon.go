package optim

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/quant"
)

// MuonOptions configure [Muon]. A zero field takes its default, but Match is required.
type MuonOptions struct {
	// AdamWOptions apply to every parameter, except that the hidden matrices have no
	// use for the betas or Epsilon.
	AdamWOptions
	// Match picks the hidden matrices. It should leave out embeddings and the head, which
	// no shape gives away. It is asked only about parameters with two axes.
	Match func(name string, shape []int) bool
	// Split, if set, gives the rows of each matrix that a hidden one stacks, such as q's, k's
	// and v's. Each is then orthogonalized alone, which learns faster. Nil keeps a matrix whole.
	Split func(name string, shape []int) []int
	// Momentum is the decay of a hidden matrix's one moment: 0.95 by default.
	Momentum float64
}

// Muon moves each hidden matrix along its orthogonalized Nesterov momentum, and leaves
// the other parameters to AdamW. It is a gorgonia.Solver, and skips steps as [AdamW] does.
//
// For a matrix of A x B with the gradient g, as torch.optim.Muon with match_rms_adamw:
//
//	m = Momentum*m + (1-Momentum)*g
//	X = Momentum*m + (1-Momentum)*g, after five Newton-Schulz steps in BF16
//	w = w*(1 - rate*decay) - rate * 0.2*sqrt(max(A, B)) * X
//
// That factor gives the update about the size of AdamW's, so one rate serves both.
// A hidden matrix has no second moment. From level [O2] on, its one moment is FP16.
type Muon struct{ solver }

// NewMuon returns a solver with no state yet: moments are made on first use.
func NewMuon(options MuonOptions) (*Muon, error) {
	var err error
	options.AdamWOptions, err = options.withDefaults()
	options.Momentum = cmp.Or(options.Momentum, 0.95)
	if err = cmp.Or(err, checkBeta("the momentum", options.Momentum)); err == nil && options.Match == nil {
		err = errors.New("MuonOptions has no Match function: give one that picks the hidden matrices, but no embedding or head")
	}
	if err != nil {
		return nil, fmt.Errorf("optim: %w", err)
	}
	return &Muon{newSolver(options.AdamWOptions, method{
		rules: []rule{&muonRule{options}, &adamWRule{options.AdamWOptions}},
		split: options.Split,
		match: func(name string, shape []int) bool { return len(shape) == 2 && options.Match(name, shape) },
	})}, nil
}

type muonRule struct{ MuonOptions }

func (*muonRule) name() string       { return muonName }
func (r *muonRule) describe() string { return fmt.Sprintf("momentum %g", r.Momentum) }

// Orthogonalizing magnifies the weak directions, where E4M3 would leave mostly noise.
func (r *muonRule) moments() []quant.Spec { return []quant.Spec{r.Level.moment(scaledFP16)} }

// record takes the matrices in groups, so that the scratch memory does not grow with the model.
// A group needs at most 8 bytes an element: 256 MiB, unless one matrix alone needs more.
func (r *muonRule) record(b *program.Builder, members []member) {
	slices.SortStableFunc(members, func(a, b member) int { return shapeOfX(a).compare(shapeOfX(b)) })
	for len(members) > 0 {
		count, elements := 1, shapeOfX(members[0]).len()
		for ; count < len(members); count++ {
			if elements += shapeOfX(members[count]).len(); elements > program.ChunkElements/8 {
				break
			}
		}
		r.recordGroup(b, members[:count])
		members = members[count:]
	}
}

func shapeOfX(m member) matrixShape { return padded(m.Weight.Codes.Rows, m.Weight.Codes.Cols) }

func padded(rows, cols int) matrixShape {
	return matrixShape{backend.MuonSide(rows), backend.MuonSide(cols)}
}

func (r *muonRule) recordGroup(b *program.Builder, members []member) {
	type matrix struct {
		matrixShape
		before, after *backend.MuonPart // the products
	}
	var matrices []matrix
	momentum, update := &backend.Momentum{Beta: float32(r.Momentum)}, &backend.Muon{Seed: r.Seed}
	for _, m := range members {
		before, after := make([]backend.MuonPart, len(m.parts)), make([]backend.MuonPart, len(m.parts))
		first, cols := 0, m.Weight.Codes.Cols
		for i, rows := range m.parts {
			part := backend.MuonPart{First: first, Rows: rows, Gain: float32(0.2 * math.Sqrt(float64(max(rows, cols))))}
			before[i], after[i], first = part, part, first+rows
			matrices = append(matrices, matrix{padded(rows, cols), &before[i], &after[i]})
		}
		momentum.Tensors = append(momentum.Tensors, backend.MomentumTensor{Grad: m.grad, M: m.moments[0], Parts: before})
		update.Tensors = append(update.Tensors, backend.MuonTensor{WeightUpdate: m.WeightUpdate, Parts: after})
	}
	slices.SortStableFunc(matrices, func(a, b matrix) int { return a.compare(b.matrixShape) })
	shapes := make([]matrixShape, len(matrices))
	for i, m := range matrices {
		shapes[i] = m.matrixShape
	}
	o := orthogonalize(shapes)
	for i, m := range matrices {
		m.before.X, m.after.X = o.inputs[i], o.results[i]
	}
	b.Emit(momentum)
	for _, k := range o.kernels {
		b.Emit(k)
	}
	b.Emit(update)
}
