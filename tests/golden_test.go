package tests

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/testing/shared"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

func (e *env) golden(set shared.Golden, name string) map[string]*tensor.Dense {
	file := must(checkpoint.Open(set.Path(e, name+".safetensors")))
	tensors := map[string]*tensor.Dense{}
	for _, name := range file.Names() {
		info, _ := file.Info(name)
		tensors[name] = dense(must(file.Float32(name)), info.Shape...)
	}
	require.NoError(e, file.Close())
	return tensors
}

func relativeError(want, got []float32) float64 {
	var noise, signal float64
	for i, value := range want {
		noise += math.Pow(float64(got[i])-float64(value), 2)
		signal += math.Pow(float64(value), 2)
	}
	return math.Sqrt(noise / signal)
}

func TestGoldenLinear(t *testing.T) { shared.EachGolden(t, checkGoldenLinear) }

func checkGoldenLinear(t *testing.T, set shared.Golden) {
	onLowerings(t, func(e *env) {
		for name, file := range map[string]string{"fp8": "linear-tensorwise", "fp8-rowwise": "linear-rowwise"} {
			e.run(name, func(e *env) {
				golden := e.golden(set, file)
				shape, n := golden["x"].Shape(), golden["weight"].Shape()[0]
				o := problem{rows: shape[:len(shape)-1], k: shape[len(shape)-1], n: n}.oracle(parse(name))
				o.x, o.weight, o.bias, o.dy = floats(golden["x"]), floats(golden["weight"]), floats(golden["bias"]), floats(golden["dy"])
				results := e.solve(o, o.m)
				for part, terms := range map[string]int{"y": o.k, "dx": o.n, "dweight": o.m, "dbias": 0} {
					bound := 1e-5
					if o.narrow[0] {
						// FP8 tensor cores cut each term to 13 bits below a partial sum, which is about
						// the result's size: half a place on average, were all the losses of one sign.
						bound += float64(terms) * 0x1p-14
					}
					assert.LessOrEqual(e, relativeError(floats(golden[part]), results[part]), bound, "relative L2 error of %s", part)
				}
			})
		}
	})
}

// roundTrip quantizes x on the device, and returns the codes and their values.
func (e *env) roundTrip(x *tensor.Dense, spec quant.Spec) (*quant.Tensor, []float32) {
	value := must(autograd.Upload(e.device, x, quant.FP32))
	defer value.Free()
	q := must(autograd.Quantize(value, spec))
	defer q.Free()
	back := must(q.Dequantize())
	defer back.Free()
	return must(q.Download()), floats(back)
}

func TestGoldenQuantizers(t *testing.T) { shared.EachGolden(t, checkGoldenQuantizers) }

func checkGoldenQuantizers(t *testing.T, set shared.Golden) {
	onDevices(t, func(e *env) {
		inputs := e.golden(set, "quantize/inputs")
		require.Len(e, inputs, 3)
		for _, scheme := range recipe.Schemes() {
			if !set.HasScheme(scheme) {
				continue
			}
			e.run(scheme, func(e *env) {
				spec, golden := must(recipe.Scheme(scheme)), e.golden(set, "quantize/"+scheme)
				for name, x := range inputs {
					want := floats(golden[name])
					bound := func(i int) float64 {
						if spec.Scale == quant.ScaleTwoLevel {
							return 1e-6 * math.Abs(float64(want[i])) // the references join the two scales in another order, or in float64
						}
						return 0
					}
					codes, values := e.roundTrip(x, spec)
					assert.NoError(e, difference(want, codes.Dequantize(), bound), "%s %v, dequantized on the host", name, x.Shape())
					assert.NoError(e, difference(want, values, bound), "%s %v, dequantized on the device", name, x.Shape())
				}
			})
		}
	})
}
