package optim

import (
	"fmt"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/quant"
)

// AdamW is Adam with decoupled weight decay. It is a gorgonia.Solver.
//
// A step whose gradients, or whose casts, hold a NaN or an Inf is skipped and
// counted. It changes no weight, moment or scale, and the schedule waits.
type AdamW struct{ solver }

// NewAdamW returns a solver with no state yet: moments are made on first use.
func NewAdamW(options AdamWOptions) (*AdamW, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("optim: %w", err)
	}
	return &AdamW{newSolver(options, method{rules: []rule{&adamWRule{options}}})}, nil
}

type adamWRule struct{ AdamWOptions }

func (*adamWRule) name() string { return adamWName }

func (r *adamWRule) describe() string {
	return fmt.Sprintf("betas %g and %g, epsilon %g", r.Beta1, r.Beta2, r.Epsilon)
}

func (r *adamWRule) moments() []quant.Spec {
	return []quant.Spec{r.Level.moment(scaledE4M3), r.Level.moment(scaledFP16)}
}

func (r *adamWRule) record(b *program.Builder, members []member) {
	k := &backend.AdamW{Beta1: float32(r.Beta1), Beta2: float32(r.Beta2), Epsilon: float32(r.Epsilon), Seed: r.Seed}
	for _, m := range members {
		k.Tensors = append(k.Tensors, backend.AdamTensor{WeightUpdate: m.WeightUpdate, Grad: m.grad, M: m.moments[0], V: m.moments[1]})
	}
	b.Emit(k)
}
