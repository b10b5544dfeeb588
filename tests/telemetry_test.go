package tests

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

// collect returns telemetry that appends to all.
func collect(every int, all *[]autograd.CastStats) autograd.Telemetry {
	return autograd.Telemetry{Every: every, Report: func(stats []autograd.CastStats) { *all = append(*all, stats...) }}
}

func TestTelemetryChangesNoBit(t *testing.T) {
	evenIfShort(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			train := func(level optim.Level, microBatches int, telemetry autograd.Telemetry) ([]float32, state) {
				s := e.model(r).backward()
				options := autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Rate: 0.02, Level: level}), MicroBatches: microBatches, Telemetry: telemetry}
				if microBatches > 1 {
					options.RecomputeBetween = s.stream
				}
				s.useVM(options)
				losses := s.losses(0, 4*microBatches-1)
				return losses, e.stateOf(e.watch(func() { s.losses(9, 1) }))
			}
			for level, microBatches := range map[optim.Level]int{optim.FP32: 1, optim.O2: 2} {
				var stats []autograd.CastStats
				wantLosses, want := train(level, microBatches, autograd.Telemetry{})
				losses, got := train(level, microBatches, collect(2, &stats))
				e.same("losses", wantLosses, losses)
				e.sameState(level.String(), want, got)
				assert.Len(e, stats, 3*4*3, "steps 1, 2 and 4, of four layers")
			}
		})
	})
}

func TestTelemetryMeasuresEachCast(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			x, dy := with(normal(1, rows*side), 5, 3e4), normal(2, rows*side)
			l := e.linear("only", r)
			weight := must(l.Weight.Read())
			var stats []autograd.CastStats
			e.apply(l, quant.FP32, dense(x, rows, side), dy).useVM(autograd.VMOptions{Telemetry: collect(0, &stats)}).run()
			require.Len(e, stats, 3)
			for i, name := range []string{"input", "weight", "gradient"} {
				values, spec := [][]float32{x, weight, dy}[i], []quant.Spec{r.Forward.A.Spec, r.Forward.B.Spec, r.InputGrad.A.Spec}[i]
				q := numeric.Quantize(values, len(values)/side, side, spec, numeric.State{History: numeric.NewHistory(spec)})
				var signal, noise, flushed, step float64
				for j, rounded := range q.Dequantize() {
					if q.Residual != nil || spec.Block == (quant.Block{Rows: 1}) {
						rounded = quant.BF16.Round(rounded) // as the product takes it
					}
					signal, noise = signal+math.Pow(float64(values[j]), 2), noise+math.Pow(float64(values[j]-rounded), 2)
					step = max(step, float64(q.BlockScale(j/side, j%side)*q.Scale))
					if rounded == 0 {
						flushed++
					}
				}
				got := stats[i]
				assert.Equal(e, []any{1, "only", name, spec.Format}, []any{got.Step, got.Layer, got.Tensor, got.Format})
				assert.Equal(e, float64(numeric.Amax(values)), got.Amax, name)
				assert.InEpsilon(e, 1/step, got.Scale, 1e-6, name)
				assert.InDelta(e, flushed/float64(len(values)), got.Flushed, 1e-6, name)
				assert.InDelta(e, noise/signal, math.Pow(10, -got.SNR/10), 1e-5*noise/signal, name)
			}
			// Delayed scaling starts at a scale of 1, which cannot hold the outlier.
			if r.Forward.A.Spec.History.Length > 0 {
				assert.Equal(e, 1.0/(rows*side), stats[0].Saturated)
			}
			assert.Zero(e, stats[1].Saturated)
		}, "fp32", "bf16", "fp8", "fp8-delayed", "fp8-blockwise", "mxfp8", "fp4")
	})
}

// A first layer needs no input gradient, so its gradient is cast only transposed.
func TestTelemetryOfAFirstLayer(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			r.InputGrad.A.Spec.History.FirstExponent = 0 // dy is far larger than a mean loss's
			l, g := e.linear("first", r), e.graph()
			g.seed(must(l.Forward(g.input("x", dense(normal(1, rows*side), rows, side)))), normal(2, rows*side), g.nodes(l.Params()...)...)
			var stats []autograd.CastStats
			g.useVM(autograd.VMOptions{Telemetry: collect(0, &stats)}).run()
			require.Len(e, stats, 3)
			// A comparison with the wrong elements would be at about -3 dB.
			assert.Greater(e, stats[2].SNR, 12.0)
		})
	})
}

func TestTelemetryInterval(t *testing.T) {
	onDevices(t, func(e *env) {
		var stats []autograd.CastStats
		s := e.model(parse("fp8")).trainer(autograd.VMOptions{Telemetry: collect(0, &stats)})
		s.losses(0, 100)
		var steps []int
		var layers []string
		for _, stat := range stats {
			steps, layers = append(steps, stat.Step), append(layers, stat.Layer)
		}
		assert.Equal(e, []int{1, 50, 100}, slices.Compact(steps))
		assert.Equal(e, []string{"attention.qkv", "attention.out", "mlp.up", "mlp.down"}, slices.Compact(layers)[:4])
		assert.Empty(e, only[*backend.Measure](e.watch(func() { s.losses(0, 1) })), "other steps pay nothing")

		_, err := autograd.NewVM(s.ExprGraph, autograd.VMOptions{Telemetry: collect(-1, &stats)})
		assert.ErrorContains(e, err, "telemetry every -1 steps")
	})
}
