package expr

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDerivativesMatchCentralDifferences(t *testing.T) {
	const h = 1e-6
	random := rand.New(rand.NewPCG(1, 2))
	for op := Add; op < Ops; op++ {
		e := Of(op, []*Expr{In(0), In(1), In(2)}[:op.Arity()]...)
		for input := range op.Arity() {
			derivative := e.Derivative(input).Steps()
			for range 50 {
				var x [3]float32
				for i := range x {
					x[i] = 4*random.Float32() - 2
				}
				at := func(shift float64) float64 {
					args := [3]float64{float64(x[0]), float64(x[1]), float64(x[2])}
					args[input] += shift
					return operations[op].value(args[0], args[1], args[2])
				}
				if want := (at(h) - at(-h)) / (2 * h); !math.IsNaN(want) {
					require.InDelta(t, want, derivative.Evaluate(x[:]...), 1e-5*(1+math.Abs(want)), "%v of %v, by argument %d", op, x, input)
				}
			}
		}
	}
}

func TestABranchThatIsNotTakenHasNoEffect(t *testing.T) {
	x := In(0)
	root := Of(Select, Of(Less, zero, x), Of(Sqrt, x), Of(Neg, x))
	assert.InDelta(t, -1, root.Derivative(0).Steps().Evaluate(-4), 0)
	assert.InDelta(t, 0.25, root.Derivative(0).Steps().Evaluate(4), 0)
}

func TestActivationsHaveTheirLimits(t *testing.T) {
	for name, f := range map[string]func(*Expr) *Expr{"GELU": GELU, "ExactGELU": ExactGELU, "SiLU": SiLU, "Softplus": Softplus} {
		value, slope := f(In(0)).Steps(), f(In(0)).Derivative(0).Steps()
		for _, far := range []float32{200, 1e10} {
			got := []float32{value.Evaluate(-far), slope.Evaluate(-far), value.Evaluate(far) / far, slope.Evaluate(far)}
			assert.InDeltaSlice(t, []float32{0, 0, 1, 1}, got, 0, "%s at ±%v", name, far)
		}
	}
}
