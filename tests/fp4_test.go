package tests

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

// Each list's amax is in its format's top binade, so the MX rule gives a scale of 1.
func TestTies(t *testing.T) {
	halfway := []float32{0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 7}
	onDevices(t, func(e *env) {
		for name, c := range map[string]struct {
			format   quant.Format
			rounding quant.Rounding
			x, want  []float32
		}{
			"E2M1":         {quant.E2M1, quant.RoundNearestEven, halfway, []float32{0, 1, 1, 2, 2, 4, 4, 6}},
			"an odd count": {quant.E2M1, quant.RoundNearestEven, halfway[1:], []float32{1, 1, 2, 2, 4, 4, 6}},
			"MS-AMP":       {quant.E2M1, quant.RoundNearestUp, halfway, []float32{0.5, 1, 1.5, 2, 3, 4, 6, 6}},
			"E4M3":         {quant.E4M3, quant.RoundNearestEven, []float32{17, 19, 500}, []float32{16, 20, 448}},
		} {
			spec := quant.Spec{Format: c.format, Block: quant.Block{Rows: 1, Cols: 32}, Scale: quant.ScaleMXDown, Rounding: c.rounding}
			q, values := e.roundTrip(dense(c.x, 1, len(c.x)), spec)
			assert.Equal(e, []float32{1}, q.BlockScales, name)
			assert.Len(e, q.Codes, (len(c.x)*c.format.Bits()+7)/8, name)
			e.same(name, c.want, values)
		}
	})
}

func TestStochasticRounding(t *testing.T) {
	onDevices(t, func(e *env) {
		// The 6 makes the scale 1.
		x := dense(append(filled(0.3, 1<<16), 6), 1, 1<<16+1)
		spec := quant.Spec{Format: quant.E2M1, Rounding: quant.RoundStochastic, Seed: 1}
		_, values := e.roundTrip(x, spec)
		counts := map[float32]float64{}
		for _, value := range values[:1<<16] {
			counts[value]++
		}
		assert.Equal(e, float64(1<<16), counts[0]+counts[0.5], "%v", counts)
		assert.InDelta(e, 0.3, counts[0.5]/(1<<17), 0.005)
		_, again := e.roundTrip(x, spec)
		e.same("one seed twice", values, again)
		spec.Seed++
		_, other := e.roundTrip(x, spec)
		assert.Greater(e, relativeError(values, other), 0.5, "another seed")
	})
}

func TestStochasticRoundingUnderReplay(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			for name, start := range map[string]func(*graph){
				"vm":   func(g *graph) { g.useVM(autograd.VMOptions{}) },
				"tape": func(g *graph) { g.useTape() },
				// This rate moves no weight, so only the random bits can change dx.
				"solver": func(g *graph) {
					g.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Rate: 1e-30}), MicroBatches: 2})
				},
			} {
				var runs [2][][]float32
				for i := range runs {
					l := e.usual(e.linear("layer", r))
					start(l.graph)
					for run := range 4 {
						l.run()
						assert.NotContains(e, runs[i], gradOf(l.x), "%s: run %d repeats an earlier one's bits", name, run)
						runs[i] = append(runs[i], gradOf(l.x))
					}
				}
				assert.Equal(e, runs[0], runs[1], name)
			}
		}, "nvfp4", "nvfp4-tuned", "mxfp4")
	})
}

func TestGradientEstimator(t *testing.T) {
	weights, slopes := []float32{0, 0.125, 0.25, 0.5, 6}, []float32{0.2, 0.348, 3, 0.2, 0.2}
	onLowerings(t, func(e *env) {
		for _, name := range []string{"fp4", "fp4-msamp:weight-granularity=channel"} {
			solve := func(text string) map[string][]float32 {
				o := problem{rows: []int{1}, k: len(weights), n: 1}.oracle(parse(text))
				o.x, o.weight, o.dy = filled(1, len(weights)), weights, []float32{1}
				return e.solve(o, 1)
			}
			straight, estimated := solve(name+":dge=off"), solve(name)
			e.near(name+" dW without the estimator", filled(1, len(weights)), straight["dweight"], 0x1p-8)
			for i := range weights {
				estimated["dweight"][i] /= straight["dweight"][i]
			}
			e.near(name+" slopes", slopes, estimated["dweight"], 1e-3)
			for _, part := range []string{"y", "dx", "dbias"} {
				e.same(name+" "+part, straight[part], estimated[part])
			}
		}
	})
}

func TestRandomSignsAverageOut(t *testing.T) {
	const passes = 32
	onDevices(t, func(e *env) {
		meanGradient := func(text string) []float32 {
			l, mean := e.usual(e.linear("layer", parse(text))), make([]float32, rows*side)
			l.useVM(autograd.VMOptions{})
			for range passes {
				l.run()
				for i, value := range gradOf(l.x) {
					mean[i] += value / passes
				}
			}
			return mean
		}
		exact := meanGradient("fp32")
		fixed := relativeError(exact, meanGradient("nvfp4-tuned:requantize=off:random-signs=off"))
		assert.Less(e, relativeError(exact, meanGradient("nvfp4-tuned:requantize=off")), fixed/3)
	})
}

func TestPull(t *testing.T) {
	// The 6 makes the scale 1.
	weights, offsets := []float32{0.125, 0.375, -0.125, 0.5, 6}, []float32{0.5, -0.5, -0.5, 0, 0}
	onDevices(t, func(e *env) {
		for _, microBatches := range []int{1, 4} {
			w := e.param("weight", weights, 1, len(weights))
			linear := &nn.Linear{Weight: w, Recipe: parse("fp4-ste:wgrad=fp32:pull=0.5:pull-start=0")}
			l := e.apply(linear, quant.FP32, dense(filled(-1, len(weights)), 1, len(weights)), []float32{1})
			l.useVM(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Rate: 1e-30}), MicroBatches: microBatches})
			for range microBatches {
				l.run()
			}
			got := gradOf(w)
			for i, offset := range offsets {
				assert.InDelta(e, 0.5*float64(offset)/math.Sqrt(float64(microBatches)), (got[4]-got[i])/got[4], 1e-6, "%d micro-batches", microBatches)
			}
		}
	})
}

func TestOutlierClamping(t *testing.T) {
	const length, outlier = 200, 77
	x := make([]float32, length)
	for i := range x {
		x[i] = float32(math.Sin(float64(i)))
	}
	x[outlier] = 100
	onLowerings(t, func(e *env) {
		through := func(name string) []float32 {
			linear := &nn.Linear{Weight: e.param("identity", identity(length), length, length), Recipe: parse(name)}
			l := e.apply(linear, quant.FP32, dense(x, 1, length), x)
			l.useVM(autograd.VMOptions{}).run()
			return valueOf(l.y)
		}
		require.NoError(e, difference(x, through("fp4"), func(i int) float64 {
			if i == outlier {
				return 0.5
			}
			return 0.17
		}))
		assert.InDelta(e, 1, through("fp4-msamp")[outlier], 0.01)
	})
}
