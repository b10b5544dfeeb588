package tests

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

func (e *env) refused(err error, message string) {
	e.Helper()
	assert.ErrorContains(e, err, message)
}

func (g *graph) vmError(options autograd.VMOptions) error {
	return failure(autograd.NewVM(g.ExprGraph, options))
}

func TestBadGraphsAreRefused(t *testing.T) {
	onDevices(t, func(e *env) {
		g, linear := e.graph(), e.linear("layer", quant.Recipe{})
		x, ids := g.input("x", dense(normal(1, side), 1, side)), g.input("ids", dense([]int{0, 1}, 1, 2))
		table := must(nn.NewEmbedding(4, side, e.options("table", quant.Recipe{})))
		for _, l := range []forwarder{
			linear, table, must(nn.NewNorm(side, nn.Options{})), must(nn.NewLayerNormMLP(side, 4, nn.Options{})), must(nn.NewCausalSelfAttention(side, 2, nn.Options{})),
		} {
			e.refused(failure(l.Forward(nil)), "the input is nil")
		}
		e.refused(failure(autograd.GELU(nil)), "the input is nil")
		e.refused(failure(autograd.Linear(x, nil, autograd.LinearOptions{})), "the weight is nil")
		e.refused(failure(table.Loss(x, nil)), "the target tensor is nil")
		e.refused(failure(autograd.Normalize("", x, autograd.Normalization{})), "no gamma")
		e.refused(failure(autograd.Normalize("", x, autograd.Normalization{Gamma: x, Beta: x})), "one node")
		e.refused(failure(linear.Forward(g.input("wide", dense(normal(1, 17), 1, 17)))), "is 17 wide, but weight (16, 16) takes 16")
		e.refused(failure(linear.Forward(ids)), "must be float32")
		e.refused(failure(table.Forward(x)), "must be int32 or int")
		e.refused(failure(table.Loss(x, ids)), "one class for each row")
		e.refused(failure(autograd.CausalAttention("", x, 2)), "3 * 2 heads")
		e.refused(failure(autograd.Linear(x, e.graph().nodes(linear.Weight)[0], autograd.LinearOptions{})), "different graphs")
		e.refused(failure(autograd.ToDevice(x, e.device, quant.E4M3)), "FP32 or BF16")
		e.refused(failure(nn.NewLinear(0, 4, nn.Options{})), "cannot have shape (4, 0)")
		e.refused(failure(nn.NewCausalSelfAttention(10, 3, nn.Options{})), "does not divide into 3 heads")
		e.refused(failure(autograd.NewParam(e.device, "p", nil)), "needs a value")
		e.refused(linear.Weight.Write(filled(0, 3)), "which 3 values do not fill")
		e.refused(failure(autograd.Open("tpu")), `unknown device "tpu"`)

		narrow := must(autograd.ToDevice(x, e.device, quant.BF16))
		e.refused(failure(gorgonia.Backpropagate(gorgonia.Nodes{narrow}, gorgonia.Nodes{ids}, gorgonia.Nodes{x})), "the gradient given for it is int")

		three := g.input("three", dense(normal(1, 3*side), 1, 3, side))
		attend := func(k *gorgonia.Node, options autograd.AttentionOptions) error {
			return failure(autograd.Attention(three, k, k, options))
		}
		e.refused(attend(three, autograd.AttentionOptions{}), "0 heads")
		e.refused(attend(x, autograd.AttentionOptions{Heads: 2}), "the same sequences")
		e.refused(attend(must(autograd.Slice(three, 2, 0, 12)), autograd.AttentionOptions{Heads: 4}), "each 4 wide, that divides the queries' 4")
		e.refused(attend(must(autograd.Slice(three, 1, 0, 2)), autograd.AttentionOptions{Heads: 4, Causal: true}), "at least as many keys")
		e.refused(attend(three, autograd.AttentionOptions{Heads: 4, Lengths: ids}), "one for each sequence")
		e.refused(attend(three, autograd.AttentionOptions{Heads: 4, Lengths: x}), "must be int32 or int")
		e.refused(failure(nn.NewAttention(12, nn.AttentionOptions{Heads: 4, KeyValueHeads: 3}, nn.Options{})), "cannot share 3")
		e.refused(failure(autograd.Slice(x, 1, 4, 17)), "no places 4 to 16 along axis 1")
		e.refused(failure(autograd.Concat(0, x, three)), "cannot be joined")
		e.refused(failure(autograd.Concat(0)), "no inputs")
		e.refused(failure(autograd.CrossEntropy(x, ids, autograd.CrossEntropyOptions{})), "one class for each row")
		e.refused(failure((&autograd.Dropout{Rate: 1}).Forward(x)), "below 1")
		e.refused(failure(autograd.Map("mine", nil, x)), "mine: the function is nil")
		e.refused(failure(autograd.Map2("gate", autograd.Expr.Mul, x, three)), "must have one shape")
		e.refused(failure(autograd.Map("long", func(x autograd.Expr) autograd.Expr {
			for range 300 {
				x = x.Mul(x)
			}
			return x
		}, x)), "of at most 256")
		e.refused(failure(autograd.AsParam(nil, ids)), "must be a float32 variable")
	})
}

func TestValuesThatNoConstructorMade(t *testing.T) {
	e := &env{T: t}
	linear := e.linear("layer", quant.Recipe{})
	l := e.evaluate(linear)
	for _, incomplete := range []forwarder{
		new(nn.LayerNormLinear), &nn.LayerNormLinear{Linear: linear}, new(nn.LayerNormMLP), new(nn.CausalSelfAttention),
	} {
		e.refused(failure(incomplete.Forward(l.x)), "with its constructor")
	}
	for _, incomplete := range []freezer{new(nn.Linear), new(nn.LayerNormLinear), new(nn.LayerNormMLP)} {
		e.refused(failure(incomplete.Freeze()), "with its constructor")
	}
	e.refused(failure(new(autograd.Frozen).Apply(t.Context(), batch(1))), "did not come from Freeze")
	e.refused(new(optim.AdamW).Step([]gorgonia.ValueGrad{linear.Weight}), "did not come from NewAdamW")
	require.NoError(t, new(optim.AdamW).Close())
	e.refused(l.vmError(autograd.VMOptions{Solver: (*optim.AdamW)(nil)}), "use optim.NewAdamW")
	e.refused(e.adamW(optim.AdamWOptions{}).Step([]gorgonia.ValueGrad{(*autograd.Param)(nil)}), "parameter 0 is nil")
	e.refused(failure(autograd.Upload(nil, new(tensor.Dense), quant.FP32)), "tensor.New")
	assert.Len(t, l.nodes(linear.Weight, nil), 1)
	assert.Zero(t, autograd.Native(nil, quant.Recipe{Forward: quant.GEMM{A: quant.Operand{Spec: quant.Spec{Format: 99}}}}))
}

func TestVMRefusesWhatItCannotRun(t *testing.T) {
	onDevices(t, func(e *env) {
		for message, extend := range map[string]func(l layer){
			"gorgonia.Dropout: it cannot run on device values: use autograd.Dropout": func(l layer) { must(gorgonia.Dropout(l.y, 0.5)) },
			"gorgonia.Sparsemax: it cannot run on device values: write it with":      func(l layer) { must(gorgonia.Sparsemax(l.y)) },
			"gorgonia.InverseSqrt: Gorgonia's gradient of it is wrong": func(l layer) {
				must(gorgonia.Grad(must(gorgonia.Sum(must(gorgonia.InverseSqrt(l.y)))), l.x))
			},
			"use autograd.Slice": func(l layer) {
				wide := l.input("wide", dense(normal(1, 512), 1, 512))
				add(must(gorgonia.Slice(wide, nil, gorgonia.S(0, 256))), must(gorgonia.Slice(wide, nil, gorgonia.S(256, 512))))
			},
			"use autograd.Concat": func(l layer) {
				a, b := l.input("a", dense(normal(1, 256), 256)), l.input("b", dense(normal(2, 256), 256))
				must(gorgonia.Grad(must(gorgonia.Sum(must(gorgonia.Square(must(gorgonia.Concat(0, a, b)))))), a, b))
			},
			"float64":         func(l layer) { must(gorgonia.Tanh(l.input("double", dense([]float64{1}, 1)))) },
			"must be float32": func(l layer) { ids := l.input("ids", dense([]int32{1}, 1)); add(ids, ids) },
			"another device": func(l layer) {
				must(must(nn.NewLinear(side, 2, nn.Options{})).Forward(l.y))
			},
		} {
			l := e.evaluate(e.linear("layer", quant.Recipe{}))
			extend(l)
			e.refused(l.vmError(autograd.VMOptions{}), message)
		}
		l := e.evaluate(e.linear("layer", quant.Recipe{}))
		e.refused(l.vmError(autograd.VMOptions{Solver: gorgonia.NewAdamSolver()}), "solver *gorgonia.AdamSolver cannot")
		e.refused(l.vmError(autograd.VMOptions{Solver: new(optim.AdamW)}), "use optim.")
		e.refused(l.vmError(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{})}), "call gorgonia.Grad")
		e.refused(l.vmError(autograd.VMOptions{MicroBatches: -1}), "micro-batches")
		e.refused(l.vmError(autograd.VMOptions{Keep: gorgonia.Nodes{nil}}), "not in the graph")
		e.refused(e.graph().vmError(autograd.VMOptions{}), "no ops")
		e.refused(failure(autograd.NewVM(nil, autograd.VMOptions{})), "graph is nil")
		assert.Zero(e, e.spy.bytes.Load(), "bytes that the refused machines left behind")
	})
}

func TestBadInputsAreRefused(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachMachine(func(e *env, start func(*graph) *graph) {
			s := e.model(parse("bf16")).forward()
			start(s.graph)
			want := s.losses(0, 1)
			for _, node := range []*gorgonia.Node{s.ids, s.targets} {
				for _, token := range []int32{vocabulary, -1} {
					ids := make([]int32, sequences*tokens)
					ids[5] = token
					require.NoError(e, gorgonia.Let(node, dense(ids, sequences, tokens)))
					e.refused(s.try(), "at position 5, is outside the vocabulary of 16")
					e.same("the next run's loss", want, s.losses(0, 1))
				}
			}

			g, linear := e.graph(), e.linear("layer", quant.Recipe{})
			x := gorgonia.NewMatrix(g.ExprGraph, tensor.Float32, gorgonia.WithShape(1, side), gorgonia.WithName("unset"))
			must(linear.Forward(x))
			e.refused(start(g).try(), "unset")
			require.NoError(e, gorgonia.Let(x, float32(1))) // Let checks the shape of tensors only
			e.refused(g.try(), "want 16 elements")
			elsewhere := must(autograd.Upload(nil, dense(filled(1, side), 1, side), quant.FP32))
			require.NoError(e, gorgonia.Let(x, elsewhere))
			e.refused(g.try(), "another device")
			elsewhere.Free()
			e.refused(g.try(), "freed")
			g.let(x, filled(1, side))
			require.NoError(e, gorgonia.Let(g.nodes(linear.Weight)[0], float32(1)))
			e.refused(g.try(), "which 1 values do not fill")
			require.NoError(e, linear.Weight.Write(identity(side)))
			g.run()
		})
	})
}

func TestStockOpsRefuseDeviceValues(t *testing.T) {
	onDevices(t, func(e *env) {
		for name, apply := range map[string]func(host, resident *gorgonia.Node) (*gorgonia.Node, error){
			"host + device":  gorgonia.Add,
			"device + host":  func(host, resident *gorgonia.Node) (*gorgonia.Node, error) { return gorgonia.Add(resident, host) },
			"product":        gorgonia.HadamardProd,
			"matrix product": gorgonia.Mul,
			"device first":   func(host, resident *gorgonia.Node) (*gorgonia.Node, error) { return gorgonia.Mul(resident, host) },
			"difference":     func(host, resident *gorgonia.Node) (*gorgonia.Node, error) { return gorgonia.Sub(resident, host) },
			"tanh":           func(_, resident *gorgonia.Node) (*gorgonia.Node, error) { return gorgonia.Tanh(resident) },
			"mean":           func(_, resident *gorgonia.Node) (*gorgonia.Node, error) { return gorgonia.Mean(resident) },
		} {
			e.run(name, func(e *env) {
				g := e.graph()
				x := g.input("x", dense(normal(1, 4), 2, 2))
				resident := must(autograd.ToDevice(x, e.device, quant.FP32))
				must(apply(x, add(resident, resident)))
				assert.Regexp(e, "ToHost|inaccessible", g.useTape().try())
			})
		}
	})
}

func TestUseAfterClose(t *testing.T) {
	onDevices(t, func(e *env) {
		linear, solver := e.linear("layer", parse("fp8")), e.adamW(optim.AdamWOptions{})
		l := e.usual(linear)
		vm := must(autograd.NewVM(l.ExprGraph, autograd.VMOptions{Solver: solver}))
		require.NoError(e, vm.RunAll())
		values := []gorgonia.Value{l.y.Value(), linear.Weight.Value(), must(l.nodes(linear.Weight)[0].Grad())}
		e.refused(solver.Close(), "close it first")
		e.refused(solver.Step([]gorgonia.ValueGrad{linear.Weight}), "do not call Step")
		require.NoError(e, vm.Close())
		require.NoError(e, vm.Close())
		e.refused(vm.RunAll(), "closed")
		for _, value := range values {
			e.refused(failure(value.(*autograd.Value).Download()), "closed")
		}
		require.NoError(e, solver.Close())
		e.refused(l.vmError(autograd.VMOptions{Solver: solver}), "solver is closed")

		x := must(autograd.Upload(e.device, dense(normal(1, 4), 2, 2), quant.FP32))
		spec := quant.Spec{Format: quant.E4M3, Scale: quant.ScalePowerOfTwo}
		q := must(autograd.Quantize(x, spec))
		e.refused(q.Add(nil), "nil")
		e.refused(q.Add(must(autograd.Upload(e.device, dense(normal(1, 3), 3), quant.FP32))), "cannot add shape")
		e.refused(failure(autograd.Quantize(nil, spec)), "nil")
		e.refused(failure(autograd.Upload(e.device, nil, quant.FP32)), "nil")
		q.Free()
		e.refused(q.Add(x), "freed")
		e.refused(failure(q.Download()), "freed")
		e.refused(failure(q.Dequantize()), "freed")
		x.Free()
		e.refused(failure(autograd.Quantize(x, spec)), "freed")
	})
}

func TestDeviceClosedFirst(t *testing.T) {
	onDevices(t, func(e *env) {
		linear, solver := e.linear("layer", parse("fp8-delayed")), e.adamW(optim.AdamWOptions{})
		l, onTape := e.usual(linear), e.usual(e.linear("other", parse("fp8-delayed")))
		vm := must(autograd.NewVM(l.ExprGraph, autograd.VMOptions{Solver: solver}))
		require.NoError(e, vm.RunAll())
		onTape.useTape().run()
		require.NoError(e, e.device.Close())
		for _, err := range []error{
			vm.RunAll(), onTape.try(), failure(l.y.Value().(*autograd.Value).Download()), failure(linear.Weight.Grad()),
			vm.Close(), failure(linear.Weight.Read()), // the trained weights are lost, and must not pass for the first ones
			l.vmError(autograd.VMOptions{}), failure(autograd.Upload(e.device, dense(normal(1, 2), 2), quant.FP32)),
		} {
			e.refused(err, "the device is closed")
		}
	})
}

func TestTwoTrainersOfOneModel(t *testing.T) {
	onDevices(t, func(e *env) {
		train := func(machines int) (losses []float32) {
			m, solver := e.model(parse("fp8-delayed")), e.adamW(optim.AdamWOptions{Rate: 0.02})
			var sessions []*session
			for range machines {
				sessions = append(sessions, m.trainer(autograd.VMOptions{Solver: solver, MicroBatches: 2}))
			}
			for step := range 4 {
				losses = append(losses, sessions[step%machines].losses(2*step, 2)...)
			}
			e.refused(m.backward().vmError(autograd.VMOptions{Solver: e.adamW(optim.AdamWOptions{Level: optim.O2})}), "another optimizer level")
			if machines == 2 {
				sessions[0].run()
				sessions[1].run()
				e.refused(sessions[0].try(), "another machine overwrote the gradient")
				assert.Equal(e, 4, solver.Stats().Steps)
			}
			return losses
		}
		e.same("losses of machines that take turns", train(1), train(2))
	})
}

func TestBadStepsAreRefused(t *testing.T) {
	onDevices(t, func(e *env) {
		linear, solver := e.linear("layer", quant.Recipe{}), e.adamW(optim.AdamWOptions{})
		l, model := e.usual(linear), []gorgonia.ValueGrad{linear.Weight}
		e.refused(solver.Step(nil), "no parameters")
		e.refused(solver.Step([]gorgonia.ValueGrad{nil}), "nil")
		e.refused(solver.Step(model), "has no gradient")
		l.useTape().run()
		e.refused(solver.Step(append(model, l.nodes(linear.Weight)[0])), "given twice")
		e.refused(e.adamW(optim.AdamWOptions{Level: optim.O2}).Step(model), "give the solver to autograd.NewVM")
		broken := optim.AdamWOptions{Schedule: func(int) float64 { return math.NaN() }}
		e.refused(e.adamW(broken).Step(model), "scheduled learning rate is NaN")

		before := weightsOf(linear.Params())
		held := e.usual(linear).useVM(autograd.VMOptions{Solver: e.adamW(broken)})
		e.refused(held.try(), "scheduled learning rate is NaN")
		e.refused(solver.Step(model), "a VM holds it")
		require.Error(e, gorgonia.NewVanillaSolver().Step(gorgonia.NodesToValueGrads(l.nodes(linear.Weight))))
		e.same("weights", before, weightsOf(linear.Params()))
	})
}
