package tests

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/testing/kerneltest"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/quant"
)

// These tests read the kernels that a machine runs, to see that it wastes none.

// tensorsOf lists the tensors that a kernel names.
func tensorsOf(k backend.Kernel) (all []backend.Tensor) {
	kerneltest.Walk(k, func(t *backend.Tensor) { all = append(all, *t) })
	return all
}

// checkEveryCastIsRead requires a reader, other than its writer, for each cast's codes.
func (e *env) checkEveryCastIsRead(what string, kernels []backend.Kernel) {
	for _, cast := range only[*backend.Cast](kernels) {
		for _, codes := range []backend.Tensor{cast.Rows.Codes, cast.Cols.Codes} {
			read := slices.ContainsFunc(kernels, func(k backend.Kernel) bool {
				_, isCast := k.(*backend.Cast)
				return !isCast && slices.Contains(tensorsOf(k), codes)
			})
			assert.True(e, read || !codes.Present(), "%s: nothing reads a %dx%d %v cast", what, codes.Rows, codes.Cols, codes.Format)
		}
	}
}

func TestOnlyUsedCopiesAreMade(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			for wanted, products := range map[string]int{"": 1, "x": 2, "w": 2, "b": 1, "xwb": 3} {
				linear := e.linear("layer", r)
				l := e.evaluate(linear)
				var wrt gorgonia.Nodes
				for _, letter := range wanted {
					wrt = append(wrt, map[rune]*gorgonia.Node{'x': l.x, 'w': l.nodes(linear.Weight)[0], 'b': l.nodes(linear.Bias)[0]}[letter])
				}
				if wrt != nil {
					l.seed(l.y, normal(2, rows*side), wrt...)
				}
				kernels := e.watch(l.useVM(autograd.VMOptions{}).run)
				assert.Len(e, only[*backend.MatMul](kernels), products, "gradients of %q", wanted)
				e.checkEveryCastIsRead("gradients of "+wanted, kernels)
				if memory := e.device.Memory(); wanted == "" {
					assert.Zero(e, memory.Gradients)
					assert.Empty(e, only[*backend.UpdateHistories](kernels))
					assert.False(e, slices.ContainsFunc(only[*backend.Cast](kernels), func(k *backend.Cast) bool { return k.Cols.Present() }))
				}
				l.close()
			}
		})
	})
}

// functionOf names what a cast computes as it reads.
func functionOf(s backend.Source) string {
	switch steps := s.Expr.Steps().String(); {
	case s.Norm.Present():
		return "norm"
	case strings.Contains(steps, "sigmoid"):
		return []string{"gelu", "gelu's gradient"}[len(s.Inputs)-1]
	default:
		return steps
	}
}

func TestFusion(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			s := e.model(r).trainer(autograd.VMOptions{})
			s.losses(0, 1)
			step := e.watch(func() { s.losses(1, 1) })
			e.checkEveryCastIsRead("a step", step)
			stored, computed := map[string]int{}, map[string]int{}
			for _, k := range only[*backend.Cast](step) {
				if computed[functionOf(k.Source)]++; k.Dense.Present() {
					stored[functionOf(k.Source)]++
				}
			}
			assert.Zero(e, computed["add"], "residuals ride in products and in the norms' gradients")
			assert.Equal(e, [3]int{3, 1, 1}, [3]int{computed["norm"], computed["gelu"], computed["gelu's gradient"]},
				"each norm, GELU and its gradient is computed once")
			if r.Forward.A.Spec.Format.Bits() <= 8 {
				assert.Equal(e, map[string]int{"norm": 1, "div": 1}, stored, "only the last norm, which feeds the head, and the loss are stored")
			}
		})
	})
}

func TestActivationsAreSavedQuantized(t *testing.T) {
	const m, k, n = 48, 256, 8
	saved := map[string]int{
		"bf16": 2 * m * k, "fp8": m * k, "nvfp4": m*k/2 + m*k/16,
		// Each row has a scale, and the four values beyond its two quantiles, with their places.
		"fp4": m*k/2 + m*(4+4*(2+2)),
	}
	onLowerings(t, func(e *env) {
		for name, want := range saved {
			e.run(name, func(e *env) {
				linear := must(nn.NewLinear(k, n, e.options("layer", parse(name))))
				l := e.apply(linear, quant.BF16, dense(normal(1, m*k), m, k), normal(2, m*n))
				l.useVM(autograd.VMOptions{}).run()
				kernels := only[backend.Kernel](e.watch(l.run))
				turn := slices.Index(kernels, backend.Kernel(only[*backend.MatMul](kernels)[0])) + 1
				forward, got := map[backend.Tensor]bool{}, 0
				for i, kernel := range kernels {
					for _, t := range tensorsOf(kernel) {
						ofInput := t.Rows == m && t.Cols != n || t.Rows == k && t.Cols != n && t.Cols > 1
						if i < turn {
							forward[t] = ofInput
						} else if forward[t] {
							got, forward[t] = got+t.Size(), false
						}
					}
				}
				assert.Equal(e, want, got, "bytes of the input that backward reads")
			})
		}
	})
}
