package tests

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/quant"
)

func TestCrossEntropy(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachMachine(func(e *env, start func(*graph) *graph) {
			g := e.graph()
			logits := g.input("logits", dense([]float32{1e4, 1e4 + 1, -inf, 0, 0, 0, 5, 6, 7}, 3, 3))
			targets := g.input("targets", dense([]int{0, 2, -100}, 3))
			loss := must(autograd.CrossEntropy(must(autograd.ToDevice(logits, e.device, quant.FP32)), targets, autograd.CrossEntropyOptions{Ignore: []int{-100, 1}}))
			must(gorgonia.Grad(loss, logits))
			start(g).run()
			const p = 1 / (1 + math.E)
			e.near("the loss", []float32{float32(math.Log(3/p)) / 2}, valueOf(loss), 1e-6)
			e.near("the gradient", times(0.5, []float32{p - 1, 1 - p, 0, 1.0 / 3, 1.0 / 3, -2.0 / 3, 0, 0, 0}), gradOf(logits), 1e-6)

			require.NoError(e, gorgonia.Let(targets, dense([]int{1, -100, 1}, 3)))
			g.run()
			e.same("with every row ignored", filled(0, 10), append(valueOf(loss), gradOf(logits)...))
			require.NoError(e, gorgonia.Let(targets, dense([]int{1, -1, 1}, 3)))
			e.refused(g.try(), "token -1, at position 1")
		})
	})
}
