package tests

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

// fed returns a graph in which each parameter's gradient is a variable.
func (e *env) fed(params ...*autograd.Param) (g *graph, grads gorgonia.Nodes) {
	g = e.graph()
	var outputs gorgonia.Nodes
	for _, p := range params {
		outputs = append(outputs, must(autograd.ToHost(p.Node(g.ExprGraph))))
		grads = append(grads, g.input("d"+p.Name(), dense(filled(0, p.Shape().TotalSize()), p.Shape()...)))
	}
	must(gorgonia.Backpropagate(outputs, grads, g.nodes(params...)))
	return g, grads
}

// adam is one tensor under the textbook AdamW, in float64.
type adam struct {
	w, m, v          []float64
	rateScale, decay float64
}

func newAdam(weights []float32, rateScale, decay float64) *adam {
	a := &adam{m: make([]float64, len(weights)), v: make([]float64, len(weights)), rateScale: rateScale, decay: decay}
	for _, w := range weights {
		a.w = append(a.w, float64(w))
	}
	return a
}

func (a *adam) step(o optim.AdamWOptions, t int, grad []float32, factor float64) {
	rate := o.Rate * o.Schedule(t-1) * a.rateScale
	for i := range a.w {
		g := float64(grad[i]) * factor
		a.m[i] = o.Beta1*a.m[i] + (1-o.Beta1)*g
		a.v[i] = o.Beta2*a.v[i] + (1-o.Beta2)*g*g
		mHat, vHat := a.m[i]/(1-math.Pow(o.Beta1, float64(t))), a.v[i]/(1-math.Pow(o.Beta2, float64(t)))
		a.w[i] -= rate * (a.decay*a.w[i] + mHat/(math.Sqrt(vHat)+o.Epsilon))
	}
}

// adamBound allows each step three roundings of a weight of up to 4, and 256 of an
// update of about the rate: the betas' own roundings grow by 1/(1 - beta).
func adamBound(steps int, rate float64) float64 { return float64(steps) * 0x1p-24 * (3*4 + 256*rate) }

func TestAdamWMatchesFloat64(t *testing.T) {
	const steps = 12
	options := optim.AdamWOptions{
		Rate: 0.05, Schedule: optim.WarmupCosine(3, steps, 0.1), Beta1: 0.8, Beta2: 0.999, Epsilon: 1e-3, WeightDecay: 0.3, Clip: 5,
		Groups: []optim.Group{
			{Match: func(name string, _ []int) bool { return name == "gain" }, RateScale: 0.25, WeightDecay: 0.1},
			{Match: func(_ string, shape []int) bool { return len(shape) == 1 }},
		},
	}
	ways := map[string]func(*graph, *optim.AdamW, []*autograd.Param) (step func() error){
		"in the machine, as the mean of two micro-batches": func(g *graph, solver *optim.AdamW, _ []*autograd.Param) func() error {
			return g.useVM(autograd.VMOptions{Solver: solver, MicroBatches: 2}).try
		},
		"after the machine": func(g *graph, solver *optim.AdamW, p []*autograd.Param) func() error {
			g.useVM(autograd.VMOptions{})
			return func() error { return solver.Step([]gorgonia.ValueGrad{p[0], p[1].Node(g.ExprGraph), p[2], p[0]}) }
		},
		"after the tape": func(g *graph, solver *optim.AdamW, p []*autograd.Param) func() error {
			g.useTape()
			return func() error { return solver.Step(gorgonia.NodesToValueGrads(g.nodes(p...))) }
		},
	}
	onDevices(t, func(e *env) {
		for name, start := range ways {
			e.run(name, func(e *env) {
				params := []*autograd.Param{e.param("matrix", normal(1, 35), 5, 7), e.param("gain", normal(2, 9), 9), e.param("bias", normal(3, 1), 1)}
				want := []*adam{newAdam(normal(1, 35), 1, 0.3), newAdam(normal(2, 9), 0.25, 0.1), newAdam(normal(3, 1), 1, 0)}
				g, grads := e.fed(params...)
				solver := e.adamW(options)
				step := start(g, solver, params)
				for t := 1; t <= steps; t++ {
					var norm float64
					for i, grad := range grads { // every third step is small enough to pass the clip
						g.let(grad, times(0.2+float32(t%3), normal(uint64(10*t+i), len(want[i].w))))
						for _, value := range valueOf(grad) {
							norm = math.Hypot(norm, float64(value))
						}
					}
					g.run()
					require.NoError(e, step())
					assert.InEpsilon(e, norm, solver.Stats().GradNorm, 45*0x1p-24)
					assert.InEpsilon(e, options.Rate*options.Schedule(t-1), solver.Stats().Rate, 0x1p-23)
					for i, p := range params {
						want[i].step(options, t, valueOf(grads[i]), min(1, options.Clip/norm))
						bound := adamBound(t, options.Rate)
						require.NoError(e, difference(want[i].w, must(p.Read()), func(int) float64 { return bound }), "%s after step %d", p.Name(), t)
					}
				}
			})
		}
	})
}

func TestVanishingUpdates(t *testing.T) {
	onDevices(t, func(e *env) {
		for level := range optim.O3 + 1 {
			e.run(level.String(), func(e *env) {
				p := e.param("weight", filled(1, 4096), 64, 64)
				g, _ := e.fed(p)
				g.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Rate: 1e-3, WeightDecay: 0.01, Level: level})})
				for range 1000 {
					g.run()
				}
				assert.InDelta(e, 0.99, mean(must(p.Read())), 0.0005)
			})
		}
	})
}

// The first step moves each weight by the rate, against its gradient, and the
// second by as much again if the stored moments are right: to within E4M3's 2⁻⁴
// for the first moment, and FP16's 2⁻¹⁰ of a weight of up to 4 for each step.
func TestLowBitLevelsKeepTheirMoments(t *testing.T) {
	const rate = 0.25
	onDevices(t, func(e *env) {
		for _, level := range []optim.Level{optim.O1, optim.O2, optim.O3} {
			e.run(level.String(), func(e *env) {
				before := normal(1, 15*17)
				grad := mapped(normal(2, len(before)), func(x float32) float32 { return x + float32(math.Copysign(0.1, float64(x))) })
				p := e.param("weight", before, 15, 17)
				g, grads := e.fed(p)
				g.let(grads[0], grad)
				g.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Rate: rate, Level: level})}).run()
				g.run()
				want := slices.Clone(before)
				for i := range want {
					want[i] -= float32(math.Copysign(2*rate, float64(grad[i])))
				}
				e.near("weights", want, must(p.Read()), rate*0x1p-4+3*4*0x1p-10)
				stored := numeric.Quantize(grad, 15, 17, quant.Spec{Format: quant.E4M3, Scale: quant.ScalePowerOfTwo}, numeric.State{})
				e.same("the stored gradient", stored.Dequantize(), gradOf(p))
			})
		}
	})
}

// A solver's moments follow their parameter between the host and a device.
func TestMomentsFollowTheirParameter(t *testing.T) {
	onDevices(t, func(e *env) {
		options := optim.AdamWOptions{Rate: 0.05, Schedule: optim.WarmupCosine(0, 9, 0), Beta1: 0.9, Beta2: 0.99, Epsilon: 1e-8}
		p, want, solver := e.param("weight", normal(1, 35), 5, 7), newAdam(normal(1, 35), 1, 0), e.adamW(options)
		for step := range 4 {
			g, grads := e.fed(p)
			g.let(grads[0], normal(uint64(2+step), 35))
			if step%2 == 0 {
				g.useTape().run()
				require.NoError(e, solver.Step([]gorgonia.ValueGrad{p}))
			} else {
				g.useVM(autograd.VMOptions{Solver: solver}).run()
			}
			g.close()
			want.step(options, step+1, valueOf(grads[0]), 1)
		}
		require.NoError(e, difference(want.w, must(p.Read()), func(int) float64 { return adamBound(4, options.Rate) }))
	})
}
