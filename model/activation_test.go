package model

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/testing/gputest"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

// usersGELU is written as its paper has it, with no thought for speed.
func usersGELU(x autograd.Expr) autograd.Expr {
	inner := autograd.Const(math.Sqrt(2 / math.Pi)).Mul(x.Add(autograd.Const(0.044715).Mul(x.Pow(autograd.Const(3)))))
	return autograd.Const(0.5).Mul(x).Mul(autograd.Const(1).Add(inner.Tanh()))
}

// withUsersGELU is a block's MLP, with usersGELU in the place of the built-in one.
type withUsersGELU struct{ *nn.LayerNormMLP }

func (m withUsersGELU) Forward(x *gorgonia.Node) (*gorgonia.Node, error) {
	return m.Down.Forward(gorgonia.Must(autograd.Map("gelu", usersGELU, gorgonia.Must(m.Up.Forward(x)))))
}

// stepper returns a function that trains a new model on one batch, and gives the loss.
func stepper(t testing.TB, device *autograd.Device, size, name string, batch int, users bool) func() float32 {
	m, err := Load(t.Context(), size, BuildOptions{Device: device, Seed: 1})
	require.NoError(t, err)
	precision, err := recipe.Named(name)
	require.NoError(t, err)
	m.SetPrecision(func(string) quant.Recipe { return precision })

	g, tokens := gorgonia.NewGraph(), make([]int32, batch*m.config.Context)
	for i := range tokens {
		tokens[i] = int32(i * 7919 % m.config.Vocabulary)
	}
	ids := gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(batch, m.config.Context), tensor.WithBacking(tokens)), gorgonia.WithName("ids"))
	x := stream{node: ids}
	x.apply(m.tokens.Forward)
	for _, block := range m.blocks {
		x.add(block.attention, "")
		x.add(map[bool]layer{false: block.mlp, true: withUsersGELU{block.mlp.(*nn.LayerNormMLP)}}[users], "")
	}
	x.apply(m.norm.Forward)
	require.NoError(t, x.err)
	loss := gorgonia.Must(m.tokens.Loss(x.node, ids))
	_, err = gorgonia.Grad(loss, autograd.Nodes(g, m.Params()...)...)
	require.NoError(t, err)
	solver, err := optim.NewAdamW(optim.AdamWOptions{Rate: 1e-4, Clip: 1})
	require.NoError(t, err)
	vm, err := autograd.NewVM(g, autograd.VMOptions{Solver: solver})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(vm.Close(), solver.Close())) })
	return func() float32 {
		require.NoError(t, vm.RunAll())
		return loss.Value().Data().(float32)
	}
}

func TestAUsersGELUTrainsAsTheBuiltInOne(t *testing.T) {
	builtIn, users := stepper(t, nil, "tiny", "fp32", 1, false), stepper(t, nil, "tiny", "fp32", 1, true)
	for range 3 {
		require.InEpsilon(t, builtIn(), users(), 1e-5)
	}
}

// BenchmarkUsersGELU has the two models take turns, so that both see the same machine.
func BenchmarkUsersGELU(b *testing.B) {
	for _, name := range []string{"bf16", "fp8", "fp8-delayed"} {
		b.Run("124m/"+name, func(b *testing.B) {
			device := gputest.Open(b)
			steps, totals := []func() float32{stepper(b, device, "124m", name, 32, false), stepper(b, device, "124m", name, 32, true)}, [2]time.Duration{}
			steps[0]()
			steps[1]()
			for b.Loop() {
				for i, step := range steps {
					start := time.Now()
					step()
					totals[i] += time.Since(start)
				}
			}
			b.ReportMetric(1000*totals[0].Seconds()/float64(b.N), "ms-built-in")
			b.ReportMetric(float64(totals[1])/float64(totals[0]), "times-built-in")
		})
	}
}
