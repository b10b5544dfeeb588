package tests

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/quant"
)

const headRows, headWidth, ignored = 24, 32, -100

// head is a weighted loss of BF16 features, of which one row is ignored. The tape applies the
// weight after the casts, so that is a power of two.
type head struct {
	*graph
	x, loss *gorgonia.Node
	weight  *autograd.Param
}

type headLoss func(x, weight, targets *gorgonia.Node) (*gorgonia.Node, error)

func (e *env) head(classes int, loss headLoss) *head {
	round := func(values []float32) []float32 { return mapped(values, quant.BF16.Round) }
	h := &head{graph: e.graph(), weight: e.param("head", round(times(0.2, normal(2, classes*headWidth))), classes, headWidth)}
	targets := make([]int, headRows)
	for i := range targets {
		targets[i] = (classes - 1 + 7*i) % classes
	}
	targets[3] = ignored
	h.x = h.input("x", dense(round(normal(1, headRows*headWidth)), headRows, headWidth))
	mean := must(loss(must(autograd.ToDevice(h.x, e.device, quant.BF16)), h.weight.Node(h.ExprGraph), h.input("targets", dense(targets, headRows))))
	h.loss = must(gorgonia.Mul(mean, h.scalar("weight", -4)))
	must(gorgonia.Grad(h.loss, h.x, h.weight.Node(h.ExprGraph)))
	return h
}

// results are the loss and both gradients, once delayed scales have settled.
func (h *head) results(start func(*graph) *graph) [3][]float32 {
	start(h.graph).run()
	h.run()
	return [3][]float32{valueOf(h.loss), gradOf(h.x), gradOf(h.weight.Node(h.ExprGraph))}
}

func fusedHead(r *quant.Recipe) headLoss {
	return func(x, weight, targets *gorgonia.Node) (*gorgonia.Node, error) {
		return autograd.LinearCrossEntropy(x, weight, targets, autograd.LinearCrossEntropyOptions{Ignore: []int{ignored}, Recipe: r})
	}
}

func linearThenLoss(r quant.Recipe) headLoss {
	return func(x, weight, targets *gorgonia.Node) (*gorgonia.Node, error) {
		logits := must(autograd.Linear(x, weight, autograd.LinearOptions{Recipe: r}))
		return autograd.CrossEntropy(logits, targets, autograd.CrossEntropyOptions{Ignore: []int{ignored}})
	}
}

// closeHeads bounds each result's distance, as a share of its norm.
func (e *env) closeHeads(want, got [3][]float32, lossShare, gradientShare float64) {
	e.Helper()
	for i, name := range []string{"the loss", "dX", "dW"} {
		require.Len(e, got[i], len(want[i]), name)
		var distance, norm float64
		for j, value := range want[i] {
			distance, norm = math.Hypot(distance, float64(got[i][j]-value)), math.Hypot(norm, float64(value))
		}
		assert.Less(e, distance/norm, []float64{lossShare, gradientShare, gradientShare}[i], name)
	}
	assert.Equal(e, filled(0, headWidth), mapped(got[1][3*headWidth:][:headWidth], func(x float32) float32 { return x + 0 }), "the ignored row's gradient")
}

func TestHeadFollowsItsRecipe(t *testing.T) {
	// Under a fixed scale, a gradient rounds to other E5M2 values than under its amax, and a target's is dithered.
	shares := map[string]float64{"bf16": 0.01, "fp8-rowwise": 0.02, "fp8-blockwise": 0.02, "fp8-fast": 0.1, "fp8": 0.1, "fp4": 0.1}
	evenIfShort(t, func(e *env) {
		for name, share := range shares {
			for _, classes := range []int{48, 141} {
				if testing.Short() && (name != "fp8-fast" || classes == 48) {
					continue
				}
				e.run(fmt.Sprint(name, "/", classes), func(e *env) {
					r := parse(name)
					want := e.head(classes, linearThenLoss(r)).results(onVM)
					e.eachMachine(func(e *env, start func(*graph) *graph) {
						e.closeHeads(want, e.head(classes, fusedHead(&r)).results(start), 1e-4, share)
					})
				})
			}
		}
	})
}

func TestRaggedVocabularyIsPaddedUnseen(t *testing.T) {
	onLowerings(t, func(e *env) {
		const classes = 141
		h := e.head(classes, fusedHead(nil))
		e.closeHeads(e.head(classes, linearThenLoss(parse("bf16"))).results(onVM), h.results(onVM), 1e-4, 0.01)
		if e.kind != onCPU {
			assert.Equal(e, 256, only[*backend.CrossEntropy](e.watch(h.run))[0].Logits.Cols)
		}
	})
}

// Most classes have a probability of about a ten-thousandth, and are no row's target.
func TestFP8HeadKeepsSmallProbabilities(t *testing.T) {
	onLowerings(t, func(e *env) {
		const classes = 4096
		want, got := e.head(classes, fusedHead(nil)).results(onVM), e.head(classes, fusedHead(new(parse("fp8-fast")))).results(onVM)
		untouched := func(all [3][]float32) [3][]float32 {
			return [3][]float32{all[0], all[1], all[2][7*headRows*headWidth : (classes-1)*headWidth]}
		}
		e.closeHeads(untouched(want), untouched(got), 0.002, 0.1)
	})
}

// headGradient returns each class's mean of softmax - onehot under fp8-fast. Each row's features are 1 and then x.
func (e *env) headGradient(x, weights []float32, targets []int) (means []float32) {
	rows, classes := len(targets), len(weights)/headWidth
	for row := range rows {
		x[row*headWidth] = 1
	}
	g, weight := e.graph(), e.param("head", weights, classes, headWidth)
	features := must(autograd.ToDevice(g.input("x", dense(x, rows, headWidth)), e.device, quant.BF16))
	options := autograd.LinearCrossEntropyOptions{Recipe: new(parse("fp8-fast"))}
	loss := must(autograd.LinearCrossEntropy(features, weight.Node(g.ExprGraph), g.input("targets", dense(targets, rows)), options))
	must(gorgonia.Grad(loss, weight.Node(g.ExprGraph)))
	onVM(g).run()
	for row := range slices.Chunk(gradOf(weight.Node(g.ExprGraph)), headWidth) {
		means = append(means, row[0])
	}
	return means
}

// Every row has the same probabilities, so rounding to the nearest would give each the same error.
func TestFP8HeadDithersItsTargets(t *testing.T) {
	onLowerings(t, func(e *env) {
		const rows, classes, kept = 1024, 16, 0.9967
		means := e.headGradient(filled(0, rows*headWidth), filled(0, classes*headWidth), make([]int, rows))
		assert.InDelta(e, -kept*15/16, means[0], 0.001, "the nearest value to 15/16 is 1/16 away")
	})
}

func TestFP8HeadsGradientSumsToZero(t *testing.T) {
	onLowerings(t, func(e *env) {
		const rows, classes = 4096, 64
		var sum float32
		for _, mean := range e.headGradient(normal(1, rows*headWidth), times(0.2, normal(2, classes*headWidth)), make([]int, rows)) {
			sum += mean
		}
		assert.InDelta(e, 0, sum, 0.001, "rounding the probabilities loses 0.003")
	})
}

func TestFP8HeadHidesNoNaN(t *testing.T) {
	onLowerings(t, func(e *env) {
		for _, bad := range []float32{nan, inf} {
			for _, inWeight := range []bool{false, true} {
				h := e.head(48, fusedHead(new(parse("fp8-fast"))))
				x, weight := normal(1, headRows*headWidth), must(h.weight.Read())
				if inWeight {
					weight[5] = bad
				} else {
					x[5] = bad
				}
				h.let(h.x, x)
				require.NoError(e, h.weight.Write(weight))
				for _, result := range h.results(onVM) {
					assert.True(e, slices.ContainsFunc(result, func(x float32) bool { return x != x }), "%v, in the weight: %t", bad, inWeight)
				}
			}
		}
	})
}

// This test is not parallel: others wait until the chunks have their size back.
func TestFP8HeadInChunks(t *testing.T) {
	usual := program.ChunkElements
	t.Cleanup(func() { program.ChunkElements = usual })
	inTurn(t, func(e *env) {
		loss := fusedHead(new(parse("fp8-fast")))
		program.ChunkElements = usual
		whole := e.head(48, loss).results(onVM)
		program.ChunkElements = 4 * 48
		h := e.head(48, loss)
		e.closeHeads(whole, h.results(onVM), 1e-6, 1e-3)
		assert.Len(e, only[*backend.CrossEntropy](e.watch(h.run)), 3)
	}, onCPU, onHopper, onGPU)
}

func TestHeadRefusesABadRecipe(t *testing.T) {
	on(t, func(e *env) {
		g := e.graph()
		x, weight, targets := g.input("x", dense(filled(1, 4), 1, 4)), g.input("w", dense(filled(1, 8), 2, 4)), g.input("t", dense([]int{0}, 1))
		_, err := fusedHead(&quant.Recipe{Estimator: quant.Estimator{K: 5, Cap: 3}})(x, weight, targets)
		require.ErrorContains(e, err, "needs FP4 weights")
	}, onCPU)
}
