package tests

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/cpu/simd"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

var variants = []string{
	"fp8:format=e4m3", "fp8-delayed:margin=1:history=4", "fp4:format=e1m2", "fp4:granularity=tensor", "fp4:input-granularity=channel",
	"fp8:dgrad=bf16:wgrad=bf16", "fp8-delayed:fprop=bf16", "bf16:wgrad=fp8-delayed", "fp8:dgrad=nvfp4", "fp4-tuned:fprop=fp32",
	"nvfp4-tuned:requantize=off", "nvfp4-tuned:pull-start=0", "nvfp4:pull=0.5:pull-start=0", "bf16:wgrad=nvfp4-tuned", "mxfp8:hadamard=on",
	"fp8-rowwise:hadamard=on", "fp8-blockwise:hadamard=on", "fp8-delayed:fprop-hadamard=on",
}

// problem is a layer's shape, with x's leading axes in rows, and what it computes in.
type problem struct {
	rows   []int
	k, n   int
	format quant.Format
	norm   *nn.NormOptions
}

func (p problem) String() string {
	if p.norm == nil {
		return fmt.Sprintf("%v %vx%dx%d", p.format, p.rows, p.k, p.n)
	}
	return fmt.Sprintf("%v %vx%dx%d norm%+v", p.format, p.rows, p.k, p.n, *p.norm)
}

// uneven returns a matrix in which some rows and columns are 2¹⁶ times smaller, so
// that even a power-of-two scale shows which values share it.
func uneven(seed uint64, rows, cols int) []float32 {
	values := normal(seed, rows*cols)
	for i := range values {
		if i/cols%4 == 3 || i%cols%5 == 4 {
			values[i] *= 0x1p-16
		}
	}
	return values
}

func (p problem) oracle(r quant.Recipe) *oracle {
	m := 1
	for _, side := range p.rows {
		m *= side
	}
	o := &oracle{
		recipe: r, format: p.format, m: m, k: p.k, n: p.n, norm: p.norm, streams: map[quant.Spec]uint32{},
		x: mapped(uneven(1, m, p.k), p.format.Round), dy: mapped(uneven(2, m, p.n), p.format.Round),
		weight: times(0.1, uneven(3, p.n, p.k)), bias: times(0.01, uneven(4, 1, p.n)),
		gamma: normal(5, p.k), beta: normal(6, p.k),
	}
	if p.norm != nil && p.norm.RMS {
		clear(o.beta)
	}
	return o
}

// layerOf returns the layer that an oracle describes, and its parameters by their gradients' names.
func (e *env) layerOf(o *oracle) (forwarder, map[string]*autograd.Param) {
	linear := &nn.Linear{Weight: e.param("weight", o.weight, o.n, o.k), Bias: e.param("bias", o.bias, o.n), Recipe: o.recipe}
	params := map[string]*autograd.Param{"dweight": linear.Weight, "dbias": linear.Bias}
	if o.norm == nil {
		return linear, params
	}
	norm := &nn.Norm{Gamma: e.param("gamma", o.gamma, o.k), Options: *o.norm}
	params["dgamma"] = norm.Gamma
	if !o.norm.RMS {
		norm.Beta = e.param("beta", o.beta, o.k)
		params["dbeta"] = norm.Beta
	}
	if o.unfused {
		return sequence{norm, linear}, params
	}
	return &nn.LayerNormLinear{Norm: norm, Linear: linear}, params
}

func (l layer) results(params map[string]*autograd.Param) map[string][]float32 {
	results := map[string][]float32{"y": valueOf(l.y), "dx": gradOf(l.x)}
	for name, p := range params {
		results[name] = gradOf(p)
	}
	return results
}

// leftFormats returns the format of each product's first operand: X in fprop, and G in the others.
func leftFormats(r quant.Recipe) [3]quant.Format {
	formats := [3]quant.Format{r.Forward.A.Spec.Format, r.InputGrad.A.Spec.Format, r.WeightGrad.A.Spec.Format}
	if r.WeightGrad.A.Reuse {
		formats[2] = formats[1]
	}
	return formats
}

// solve runs a layer twice under our VM, and tells the oracle what only a run can.
func (e *env) solve(o *oracle, leading ...int) map[string][]float32 {
	forwarder, params := e.layerOf(o)
	l := e.apply(forwarder, o.format, dense(o.x, append(leading, o.k)...), o.dy)
	defer l.useVM(autograd.VMOptions{}).close()
	l.run()
	for _, cast := range only[*backend.Cast](e.watch(l.run)) {
		o.streams[cast.Rows.Spec], o.streams[cast.Cols.Spec] = cast.Rows.Stream, cast.Cols.Stream
	}
	for i, native := range autograd.Native(e.device, o.recipe) {
		o.narrow[i] = e.kind == onGPU && native && leftFormats(o.recipe)[i].Bits() <= 8
	}
	return l.results(params)
}

func (e *env) checkLinear(r quant.Recipe, p problem) {
	e.run(p.String(), func(e *env) {
		o := p.oracle(r)
		e.agree(o, e.solve(o, p.rows...))
	})
}

func (e *env) agree(o *oracle, got map[string][]float32) {
	want := o.results()
	for _, name := range slices.Sorted(maps.Keys(got)) {
		assert.NoError(e, want[name].check(got[name]), "%s, %dx%d; FP8 tensor cores: %v", name, want[name].rows, want[name].cols, o.narrow)
	}
}

func TestLinearMatchesFloat64(t *testing.T) {
	names := append(recipe.Names(), variants...)
	if testing.Short() {
		names = []string{"bf16", "fp8", "fp8-blockwise", "fp8-quantile", "fp4", "nvfp4"}
	}
	evenIfShort(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			e.checkLinear(r, problem{[]int{130}, 145, 133, quant.BF16, nil})
			for _, format := range []quant.Format{quant.BF16, quant.FP32} {
				for _, norm := range []*nn.NormOptions{{}, nil} {
					e.checkLinear(r, problem{[]int{5}, 17, 3, format, norm})
					if testing.Short() {
						return
					}
					e.checkLinear(r, problem{[]int{32}, 64, 16, format, norm})
					if e.kind == onGPU {
						e.checkLinear(r, problem{[]int{128}, 256, 128, format, norm})
					}
				}
			}
		}, names...)
	})
}

func TestAwkwardShapes(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			for _, p := range []problem{{rows: []int{1}, k: 33, n: 9}, {rows: []int{2, 3}, k: 32, n: 5}, {k: 7, n: 2}, {rows: []int{1}, k: 1, n: 1}} {
				e.checkLinear(r, p)
			}
			if long() || e.kind == onGPU || e.kind == onCPU && r == parse("fp8") {
				e.checkLinear(r, problem{rows: []int{8}, k: 33, n: 50257})
			}
		})
	})
}

func TestKindsOfNorm(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			for _, norm := range []nn.NormOptions{{RMS: true}, {ZeroCentered: true}, {RMS: true, ZeroCentered: true}} {
				e.checkLinear(r, problem{[]int{6}, 17, 8, quant.BF16, &norm})
			}
		}, "bf16", "fp8", "fp4")
	})
}

func TestFusedNormEqualsNormThenLinear(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			o := problem{[]int{6}, 17, 8, quant.FP32, &nn.NormOptions{ZeroCentered: true}}.oracle(r)
			for col := range o.k {
				o.x[col], o.x[o.k+col] = 3, float32(999+col%2*2)
			}
			fused := e.solve(o, o.m)
			e.agree(o, fused)
			o.unfused = true
			unfused := e.solve(o, o.m)
			e.agree(o, unfused)
			if e.kind == onHopper { // the one engine whose kernels all sum in one order
				assert.Equal(e, unfused, fused)
			}
		})
	})
}

// The bound is only worth having if a mistake breaks it, on the loosest device too.
func TestBoundCatchesMistakes(t *testing.T) {
	onDevices(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			o := problem{rows: []int{20}, k: 40, n: 24}.oracle(r)
			got := e.solve(o, o.m)
			if r.Forward.A.Spec.Format.Bits() <= 8 {
				o.narrow = [3]bool{true, true, true}
			}
			for name, want := range o.results() {
				require.NoError(e, want.check(got[name]), name)
				require.Error(e, want.check(times(1.125, got[name])), "%s with a scale one E4M3 step off", name)
			}
			for name, gemm := range map[string]*quant.GEMM{"y": &o.recipe.Forward, "dx": &o.recipe.InputGrad, "dweight": &o.recipe.WeightGrad} {
				for side, operand := range []*quant.Operand{&gemm.A, &gemm.B} {
					for _, block := range []*quant.Block{&operand.Spec.Block, &operand.Simulate.Block} {
						if block.Rows != block.Cols {
							block.Rows, block.Cols = block.Cols, block.Rows
							assert.Error(e, o.results()[name].check(got[name]), "%s with operand %d's blocks swapped", name, side)
							block.Rows, block.Cols = block.Cols, block.Rows
						}
					}
				}
			}
		})
	})
}

// The tape casts for itself what a VM keeps or fuses, with the same kernels.
func TestTapeEqualsVM(t *testing.T) {
	onLowerings(t, func(e *env) {
		e.eachRecipe(func(e *env, r quant.Recipe) {
			o := problem{[]int{6}, 20, 9, quant.BF16, &nn.NormOptions{}}.oracle(r)
			want := e.solve(o, o.m)
			forwarder, params := e.layerOf(o)
			l := e.apply(forwarder, o.format, dense(o.x, o.m, o.k), o.dy)
			l.useTape().run()
			l.run()
			for name, got := range l.results(params) {
				// The machines draw different random bits.
				if g := r.InputGrad.A.Spec; name == "y" || name == "dbias" || g.Rounding != quant.RoundStochastic && !g.RandomSigns {
					e.same(name, want[name], got)
				}
			}
		})
	})
}

func TestNative(t *testing.T) {
	all, none := [3]bool{true, true, true}, [3]bool{}
	on(t, func(e *env) {
		for _, name := range recipe.Names() {
			want := all
			if slices.Contains([]string{"mxfp8", "fp4", "fp4-ste", "fp4-tuned", "nvfp4", "nvfp4-tuned", "mxfp4"}, name) {
				want = none
			}
			assert.Equal(e, want, autograd.Native(e.device, parse(name)), name)
			assert.Equal(e, name == "fp32" || name == "bf16" && simd.MultipliesBF16(), autograd.Native(nil, parse(name)) == all, "%s on the CPU", name)
		}
	}, onHopper)
}

func TestInvalidRecipesAreRefused(t *testing.T) {
	for want, spoil := range map[string]func(*quant.Recipe){
		"E5M2 by E5M2":                    func(r *quant.Recipe) { r.Forward.B.Spec.Format = quant.E5M2 },
		"(DGE) needs FP4 weights":         func(r *quant.Recipe) { r.Estimator = quant.Estimator{K: 5, Cap: 3} },
		"compensation without clamping":   func(r *quant.Recipe) { r.Forward.A.Spec.Outliers.Compensate = true },
		"outlier quantile 1.5 is outside": func(r *quant.Recipe) { r.Forward.A.Spec.Outliers.Quantile = 1.5 },
		"scale quantile 2 is outside":     func(r *quant.Recipe) { r.Forward.A.Spec.Scale, r.Forward.A.Spec.Quantile = quant.ScaleQuantile, 2 },
	} {
		options := nn.Options{Name: "block", Recipe: parse("fp8")}
		valid, err := nn.NewLinear(4, 4, options)
		require.NoError(t, err)
		spoil(&options.Recipe)
		valid.Recipe = options.Recipe
		g := (&env{T: t}).graph()
		for _, err := range []error{
			failure(nn.NewLinear(4, 4, options)), failure(nn.NewLayerNormLinear(4, 4, options)), failure(nn.NewLayerNormMLP(4, 4, options)),
			failure(nn.NewCausalSelfAttention(4, 1, options)), failure(valid.Forward(g.input("x", dense(normal(1, 4), 1, 4)))),
		} {
			require.ErrorContains(t, err, want)
			require.ErrorContains(t, err, "block")
		}
	}
}

func failure[T any](_ T, err error) error { return err }
