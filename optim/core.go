package optim

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
)

var errClosed = errors.New("the solver is closed, or did not come from NewAdamW or NewMuon")

// core drives a method's rules. It is a solver's state, and its side of weights.Solver.
type core struct {
	options AdamWOptions
	method  method
	stats   Stats
	// skipRun counts the steps skipped since the last one taken.
	skipRun  int
	machines int
	// midStep says that a machine has run some of a step's micro-batches.
	midStep  bool
	moments  momentsByOwner // nil once closed
	sharding sharding
}

func (c *core) Storage() weights.Storage    { return c.options.Level.storage() }
func (c *core) Steps() (taken, skipped int) { return c.stats.Steps, c.stats.Skipped }
func (c *core) LastChance() bool            { return c.skipRun > 0 && c.skipRun+1 >= c.options.MaxSkips }

func (c *core) MomentBytes(p *weights.Param) (bytes int) {
	if c.moments[p.Owner] != nil || c.options.Level == O3 { // another rank may hold them
		return 0
	}
	for _, spec := range c.method.ruleFor(p.Name, p.Shape).moments() {
		bytes += spec.Format.Bits() / 8
	}
	return bytes
}

func (c *core) Describe() string {
	o := c.options
	var settings []string
	for _, r := range c.method.rules {
		settings = append(settings, r.describe())
	}
	return fmt.Sprintf("%s at level %v, rate %g, %s, decay %g, clip %g, %d skips, seed %d",
		c.method.name(), o.Level, o.Rate, strings.Join(settings, ", "), o.WeightDecay, o.Clip, o.MaxSkips, o.Seed)
}

func (c *core) DescribeFor(name string, shape []int) string {
	rateScale, decay := c.options.settingsOf(name, shape)
	text := fmt.Sprintf("trained at %g times the rate, with decay %g, by %s", rateScale, decay, c.method.ruleFor(name, shape).name())
	if parts, _ := c.method.partsOf(name, shape); len(parts) > 1 { // record tells of an error
		text += fmt.Sprintf(" in parts of %v rows", parts)
	}
	return text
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
	copies := map[*weights.Resident][]*weights.Copy{}
	for _, cast := range step.Copies {
		copies[cast.Of] = append(copies[cast.Of], cast)
	}
	named, members, used := map[string]int{}, map[rule][]member{}, map[rule]bool{}
	var unfused []*weights.Copy
	for _, p := range step.Params {
		shape := p.Owner.(interface{ Shape() tensor.Shape }).Shape()
		r, stream := c.method.ruleFor(p.Name, shape), weights.Stream(p.Name, named[p.Name])
		named[p.Name]++
		used[r] = true
		parts, err := c.method.partsOf(p.Name, shape)
		if err != nil {
			return err
		}
		if norm.Grads = append(norm.Grads, p.Grad); p.Remote() {
			continue
		}
		held, err := c.momentsOf(heap, p, r)
		if err != nil {
			return fmt.Errorf("moments of %s: %w", p.Name, err)
		}
		m := member{backend.WeightUpdate{Weight: p.Master, Stream: stream}, p.Grad, held.all, parts}
		m.RateScale, m.Decay = c.options.settingsOf(p.Name, shape)
		for _, cast := range copies[p] {
			if !m.fuse(cast) {
				unfused = append(unfused, cast)
			}
		}
		members[r] = append(members[r], m)
	}
	if !used[c.method.rules[0]] {
		return fmt.Errorf("%s's Match picks none of the matrices that are trained: have it pick the hidden ones, or use AdamW", c.method.name())
	}
	b.Emit(norm)
	if len(step.Histories) > 0 {
		b.Emit(&backend.UpdateHistories{States: step.Histories})
	}
	for _, r := range c.method.rules {
		r.record(b, members[r])
	}
	for _, cast := range unfused {
		cast.Record(b, cast.Of.Source(), backend.Gradient{})
	}
	return nil
}
