package optim

import (
	"errors"
	"fmt"
	"math"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

var errClosed = errors.New("the solver is closed, or did not come from NewAdamW")

// core is AdamW's state, and its side of weights.Solver.
type core struct {
	options AdamWOptions
	stats   Stats
	// skipRun counts the steps skipped since the last one taken.
	skipRun  int
	machines int
	// midStep says that a machine has run some of a step's micro-batches.
	midStep  bool
	moments  momentsByOwner // nil once closed
	sharding sharding
}

// momentsByOwner is keyed by parameter, or by a node that stands for none.
type momentsByOwner map[any]*moments

func (all momentsByOwner) free() {
	for _, m := range all {
		_ = m.scope.Close()
	}
	clear(all)
}

type moments struct {
	scope         *program.Scope
	first, second backend.Packed
}

// newMoments returns zeros, unless their scope has an error.
func newMoments(heap *backend.Heap, level Level, rows, cols int) *moments {
	first, second := level.moments()
	m := &moments{scope: program.NewScope(heap)}
	m.first = m.scope.PlacePacked(backend.NewPacked(first, rows, cols), backend.ForMoments)
	m.second = m.scope.PlacePacked(backend.NewPacked(second, rows, cols), backend.ForMoments)
	return m
}

func (c *core) Storage() weights.Storage    { return c.options.Level.storage() }
func (c *core) Steps() (taken, skipped int) { return c.stats.Steps, c.stats.Skipped }
func (c *core) LastChance() bool            { return c.skipRun > 0 && c.skipRun+1 >= c.options.MaxSkips }

func (c *core) MomentBytes(owner any) int {
	if c.moments[owner] != nil || c.options.Level == O3 { // another rank may hold them
		return 0
	}
	first, second := c.options.Level.moments()
	return (first.Format.Bits() + second.Format.Bits()) / 8
}

func (c *core) Describe() string {
	o := c.options
	return fmt.Sprintf("AdamW at level %v, rate %g, betas %g and %g, epsilon %g, decay %g, clip %g, %d skips, seed %d",
		o.Level, o.Rate, o.Beta1, o.Beta2, o.Epsilon, o.WeightDecay, o.Clip, o.MaxSkips, o.Seed)
}

func (c *core) DescribeFor(name string, shape []int) string {
	rateScale, decay := c.options.settingsOf(name, shape)
	return fmt.Sprintf("trained at %g times the rate, with decay %g", rateScale, decay)
}

func (c *core) Prepare(control *backend.Control) error {
	rate := c.options.Rate
	if c.options.Schedule != nil {
		rate *= c.options.Schedule(c.stats.Steps)
	}
	if err := checkSize("scheduled learning rate", rate); err != nil {
		return fmt.Errorf("step %d: %w", c.stats.Steps, err)
	}
	// The corrections undo the bias of the betas as the kernel has them: in FP32.
	unbiased := func(beta float64) float64 { return 1 - math.Pow(float64(float32(beta)), float64(c.stats.Steps+1)) }
	c.midStep = c.machines > 0
	control.Rate = float32(rate)
	control.Correct1 = float32(1 / unbiased(c.options.Beta1))
	control.Correct2 = float32(1 / math.Sqrt(unbiased(c.options.Beta2)))
	return nil
}

func (c *core) Finish(control backend.Control, site string) error {
	c.midStep = false
	c.stats.Rate, c.stats.GradNorm = float64(control.Rate), float64(control.GradNorm)
	if control.NonFinite == 0 {
		c.stats.Steps++
		c.skipRun = 0
		return nil
	}
	c.stats.Skipped++
	if c.skipRun++; c.skipRun < c.options.MaxSkips {
		return nil
	}
	if site != "" {
		site = ", first in " + site
	}
	return fmt.Errorf("%w: %d steps in a row met NaN or Inf%s; lower the learning rate, or use more precision", ErrDiverged, c.skipRun, site)
}

func (c *core) Record(scope *program.Scope, b *program.Builder, step weights.Step) {
	c.machines++
	scope.Defer(func() error {
		c.machines--
		c.midStep = c.midStep && c.machines > 0
		return nil
	})
	scope.Fail(c.record(scope.Heap, b, step))
}

func (c *core) record(heap *backend.Heap, b *program.Builder, step weights.Step) error {
	norm := &backend.GradNorm{Scale: 1 / float32(step.MicroBatches), Clip: float32(c.options.Clip)}
	update := &backend.AdamW{
		Beta1: float32(c.options.Beta1), Beta2: float32(c.options.Beta2), Epsilon: float32(c.options.Epsilon), Seed: c.options.Seed,
	}
	named := map[string]int{}
	updated := map[*weights.Resident]int{} // places in update.Tensors
	for _, p := range step.Params {
		stream := weights.Stream(p.Name, named[p.Name])
		named[p.Name]++
		if norm.Grads = append(norm.Grads, p.Grad); p.Remote() {
			continue
		}
		m, err := c.momentsOf(heap, p)
		if err != nil {
			return fmt.Errorf("moments of %s: %w", p.Name, err)
		}
		t := backend.AdamTensor{Weight: p.Master, Grad: p.Grad, M: m.first, V: m.second, Stream: stream}
		t.RateScale, t.Decay = c.options.settingsOf(p.Name, p.Owner.(interface{ Shape() tensor.Shape }).Shape())
		updated[p], update.Tensors = len(update.Tensors), append(update.Tensors, t)
	}
	b.Emit(norm)
	if len(step.Histories) > 0 {
		b.Emit(&backend.UpdateHistories{States: step.Histories})
	}
	b.Emit(update)
	for _, cast := range step.Copies {
		if at, ok := updated[cast.Of]; ok && !fuse(&update.Tensors[at], cast) {
			cast.Record(b, cast.Of.Source(), backend.Gradient{})
		}
	}
	return nil
}

// fuse has the update write a copy, if it can and has room for one of that kind.
func fuse(t *backend.AdamTensor, cast *weights.Copy) bool {
	switch {
	case !cast.Fusable():
		return false
	case cast.Dense.Present() && !t.Dense.Present():
		t.Dense = cast.Dense
	case !cast.Dense.Present() && !t.Rows.Present() && !t.Cols.Present():
		t.Rows, t.Cols = cast.Rows, cast.Cols
	default:
		return false
	}
	return true
}

// momentsOf returns a parameter's moments on heap, moving them there if need be.
func (c *core) momentsOf(heap *backend.Heap, p *weights.Resident) (*moments, error) {
	if c.moments == nil {
		return nil, errClosed
	}
	old := c.moments[p.Owner]
	if old != nil && old.scope.Heap == heap {
		return old, nil
	}
	m := newMoments(heap, c.options.Level, p.Master.Codes.Rows, p.Master.Codes.Cols)
	if old != nil {
		m.take(m.first, old, old.first)
		m.take(m.second, old, old.second)
	}
	if err := m.scope.Err(); err != nil {
		return nil, errors.Join(err, m.scope.Close())
	}
	c.moments[p.Owner] = m
	if old != nil {
		return m, old.scope.Close()
	}
	return m, nil
}

func (m *moments) take(dst backend.Packed, from *moments, src backend.Packed) {
	if m.scope.Err() != nil {
		return
	}
	host, err := src.Download(from.scope.Heap)
	if err == nil {
		err = dst.Upload(m.scope.Heap, host)
	}
	m.scope.Fail(err)
}
