package cuda

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/cuda/internal/cublaslt"
	"github.com/octocoral-ml/octocoral/cuda/internal/plan"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/testing/kerneltest"
	"github.com/octocoral-ml/octocoral/quant"
)

func specProduct(a, b quant.Spec, out quant.Format, m, n, k int) *backend.MatMul {
	return &backend.MatMul{
		A: backend.Factor{Packed: backend.NewPacked(a, m, k)}, B: backend.Factor{Packed: backend.NewPacked(b, n, k)},
		Out: backend.NewTensor(out, m, n),
	}
}

func plainProduct(format quant.Format, m, n, k int) *backend.MatMul {
	return specProduct(quant.Spec{Format: format}, quant.Spec{Format: format}, format, m, n, k)
}

func e4m3In(rows, cols int) quant.Spec {
	return quant.Spec{Format: quant.E4M3, Block: quant.Block{Rows: rows, Cols: cols}}
}

func TestKernelsShareScratch(t *testing.T) {
	padded := plainProduct(quant.BF16, 5, 17, 3)
	one := planKernels(t, 90, []backend.Kernel{padded}).Size
	assert.Positive(t, one)
	assert.Equal(t, one, planKernels(t, 90, []backend.Kernel{padded, padded}).Size)
}

func TestRefusedEpilogueIsFinishedByHand(t *testing.T) {
	k := plainProduct(quant.BF16, 32, 16, 16)
	k.Bias = backend.NewTensor(quant.BF16, 1, 16)
	g := plan.GPU{Supports: func(problem cublaslt.Problem) bool { return !problem.Bias }}
	p, err := plan.For(g, backend.Tensor{}, []backend.Kernel{k})
	require.NoError(t, err)
	require.Len(t, p.Steps, 2)
	assert.False(t, p.Steps[0].Product.Bias)
	assert.Equal(t, quant.FP32, p.Steps[0].Product.Out, "the result is rounded once")
	assert.Equal(t, "matmul_finish", p.Steps[1].Launch.Entry)
}

func TestProductHelpersCompile(t *testing.T) {
	k := plainProduct(quant.BF16, 5, 17, 3)
	k.A.Scale, k.B.Scale = backend.NewTensor(quant.FP32, 1, 2), backend.NewTensor(quant.FP32, 1, 2)
	compileKernels(t, 80, []backend.Kernel{k})
}

func TestImpossibleProductsAreRefused(t *testing.T) {
	mismatched := plainProduct(quant.FP32, 2, 3, 4)
	mismatched.Out.Rows = 1
	for _, c := range []struct {
		arch    int
		kernel  *backend.MatMul
		message string
	}{
		{90, mismatched, "2x4 by the transpose of 3x4 does not give 1x3"},
		{90, specProduct(e4m3In(0, 0), quant.Spec{}, quant.FP32, 8, 8, 16), "E4M3 and FP32"},
		{90, specProduct(e4m3In(128, 128), e4m3In(128, 128), quant.FP32, 8, 8, 16), "widen them"},
		{80, specProduct(e4m3In(0, 0), e4m3In(0, 0), quant.FP32, 8, 8, 16), "compute capability 8.9"},
		{89, specProduct(e4m3In(1, 0), e4m3In(1, 0), quant.FP32, 8, 8, 16), "cuBLASLt 12.9"},
	} {
		_, err := plan.For(gpuOf(c.arch), backend.Tensor{}, []backend.Kernel{c.kernel})
		require.ErrorContains(t, err, c.message)
	}
}

// TestProductCorners covers what the shared suite leaves out. Its codes are small
// integers and its scales powers of two, so that every sum is exact.
func TestProductCorners(t *testing.T) {
	e := gpuEngine(t)
	bf16, e5m2 := quant.Spec{Format: quant.BF16}, quant.Spec{Format: quant.E5M2}
	rowE5M2 := quant.Spec{Format: quant.E5M2, Block: quant.Block{Rows: 1}}
	var cases []kerneltest.Case
	for _, specs := range [][2]quant.Spec{
		{{}, {}}, {bf16, bf16}, {e4m3In(0, 0), e5m2}, {e5m2, e5m2},
		{rowE5M2, e4m3In(1, 0)}, {e4m3In(1, 0), rowE5M2}, {e4m3In(1, 128), e4m3In(128, 128)}, {e4m3In(1, 128), e4m3In(1, 128)},
	} {
		if specs[0].Format.Bits() == 8 && !e.Info().MultipliesFP8(specs[0], specs[1]) {
			continue
		}
		for _, size := range [][3]int{{24, 136, 272}, {3, 8, 16}, {1001, 24, 48}, {8, 8, 0}, {0, 8, 16}} {
			for _, shift := range []int{0, 4} {
				for _, out := range []quant.Format{quant.FP32, quant.BF16} {
					name := fmt.Sprintf("%v%v by %v%v to %v/%v shifted %d", specs[0].Format, specs[0].Block, specs[1].Format, specs[1].Block, out, size, shift)
					cases = append(cases, kerneltest.Case{Name: name, Short: size[0] == 24, Build: func(s *kerneltest.Setup) {
						declareExactProduct(s, specProduct(specs[0], specs[1], out, size[0], size[1], size[2]), shift)
					}})
				}
			}
		}
	}
	kerneltest.RunCases(t, e, cases)
}

// declareExactProduct fills k's tensors, each moved on by shift bytes, and runs it.
func declareExactProduct(s *kerneltest.Setup, k *backend.MatMul, shift int) {
	k.Addend = k.Out
	if k.Out.Format == quant.BF16 {
		k.Bias = k.Out.Reshape(1, k.Out.Cols)
	}
	kerneltest.Walk(k, func(t *backend.Tensor) {
		data := kerneltest.Cycle(1, -1, 0, 2, -1, 1, -2, 0, 1, 1, -1)
		if t == &k.A.Scale || t == &k.B.Scale || t == &k.A.BlockScales || t == &k.B.BlockScales {
			data = kerneltest.Cycle(2, 0.5, 4, 1, 0.25)
		}
		*t = s.Input("Tensor", t.Format, t.Rows, t.Cols, data)
		s.Misalign(t, shift)
	})
	s.Run(k).Within(k.Out, kerneltest.Bound{})
}

func TestScalarsOnTheDevice(t *testing.T) {
	for _, c := range []struct {
		name                    string
		format                  quant.Format
		scaled, addend, inPlace bool
		want                    []float32 // alpha and beta, or 9 for the Scale; none on the host
	}{
		{"addend", quant.BF16, false, true, false, nil},
		{"in place", quant.BF16, false, true, true, []float32{1, 1}},
		{"FP8 in place", quant.E4M3, true, true, true, []float32{1, 1}},
		{"scaled", quant.BF16, true, false, false, []float32{9, 0}},
		{"scaled in place", quant.BF16, true, true, true, []float32{9, 1}},
	} {
		machine, e := fakeEngine(t)
		k := specProduct(quant.Spec{Format: c.format}, quant.Spec{Format: c.format}, quant.BF16, 32, 16, 16)
		if c.scaled {
			k.A.Scale = backend.NewTensor(quant.FP32, 1, 2)
		}
		if c.addend {
			k.Addend = backend.NewTensor(quant.BF16, 32, 16)
		}
		if allocated(t, e, k); c.inPlace {
			k.Addend = k.Out
		}
		require.NoError(t, e.Write(k.A.Scale, backend.Bytes([]float32{9})))
		p := planKernels(t, 90, []backend.Kernel{k})
		call := p.Steps[0].Product
		p.Steps = nil // the fake multiplies nothing
		_, err := e.link(p, false)
		require.NoError(t, err)
		var got []float32
		if call.DeviceScalars {
			require.NoError(t, e.do(e.await))
			at := call.Addresses()
			got = backend.As[float32](slices.Concat(machine.bytes(at.Alpha, 4), machine.bytes(at.Beta, 4)))
		}
		assert.Equal(t, c.want, got, c.name)
	}
}

// Each product here is 256 + 1, which BF16 cannot hold, and its epilogue takes the
// 256 away again. Which algorithm cuBLASLt picks depends on the shape.
func TestProductsRoundOnce(t *testing.T) {
	e := gpuEngine(t)
	sizes := [][3]int{{1, 64, 128}, {48, 80, 96}, {64, 128, 8192}, {4096, 768, 768}}
	if testing.Short() {
		sizes = sizes[:2]
	}
	options := backend.Options{Control: *allocated(t, e, new(backend.NewControl()))}
	filled := func(format quant.Format, rows, cols int, value float32) (tensor backend.Tensor) {
		if value != 0 {
			tensor = deviceTensor(t, e, format, rows, cols)
			require.NoError(t, e.Write(tensor, bytes.Repeat(encoded(format, value), tensor.Len())))
		}
		return tensor
	}
	for _, size := range sizes {
		for _, format := range []quant.Format{quant.BF16, quant.E4M3} {
			if format == quant.E4M3 && !e.Info().FP8 {
				continue
			}
			m, n, inner := size[0], size[1], size[2]
			row := slices.Concat(encoded(format, 256), bytes.Repeat(encoded(format, 0), inner-2), encoded(format, 1))
			a, b := filled(format, m, inner, 1), deviceTensor(t, e, format, n, inner)
			require.NoError(t, e.Write(b, bytes.Repeat(row, n)))
			for _, c := range []struct {
				bias, addend float32 // 0 for none
				inPlace      bool
			}{{-256, 0, false}, {0, -256, false}, {0, -256, true}, {-256, 0.5, false}, {-256, 0.5, true}, {0.5, -256, false}, {0.5, -256, true}} {
				k := &backend.MatMul{
					A: backend.Factor{Packed: backend.Plain(a)}, B: backend.Factor{Packed: backend.Plain(b)},
					Bias: filled(quant.BF16, 1, n, c.bias), Addend: filled(quant.BF16, m, n, c.addend),
				}
				if k.Out = k.Addend; !c.inPlace {
					k.Out = deviceTensor(t, e, quant.BF16, m, n)
				}
				program, err := e.Compile([]backend.Kernel{k}, options)
				require.NoError(t, err)
				require.NoError(t, program.Run())
				want := uint16(quant.BF16.Encode(257 + c.bias + c.addend))
				assert.Equal(t, []uint16{want}, slices.Compact(deviceValues[uint16](t, e, k.Out)), "%v %v %+v", size, format, c)
			}
		}
	}
}

// A long sum into a small result is what cuBLASLt splits, in a way that depends on the length.
func TestNoTermOfASumIsDropped(t *testing.T) {
	const longest, widest = 70_000, 384
	e, stride := gpuEngine(t), 192
	if testing.Short() {
		stride *= 101
	}
	options := backend.Options{Control: *allocated(t, e, new(backend.NewControl()))}
	for _, c := range []struct {
		format     quant.Format
		transposed bool
		rest       int // of the length, beyond a multiple of 64
	}{{quant.BF16, false, 8}, {quant.BF16, true, 1}, {quant.E4M3, false, 16}} {
		if c.format == quant.E4M3 && !e.Info().FP8 {
			continue
		}
		ones := deviceTensor(t, e, c.format, widest, longest)
		require.NoError(t, e.Write(ones, bytes.Repeat(encoded(c.format, 1), ones.Len())))
		factor := func(outer, inner int) backend.Factor {
			view := ones
			if view.Rows, view.Cols = outer, inner; c.transposed {
				view.Rows, view.Cols = inner, outer
			}
			return backend.Factor{Packed: backend.Plain(view), Transposed: c.transposed}
		}
		for _, sides := range [][2]int{{8, 64}, {128, 128}, {widest, widest}} {
			out := deviceTensor(t, e, quant.FP32, sides[0], sides[1])
			var wrong []int
			for inner := 2048 + c.rest; inner < longest; inner += stride {
				program, err := e.Compile([]backend.Kernel{&backend.MatMul{A: factor(sides[0], inner), B: factor(sides[1], inner), Out: out}}, options)
				require.NoError(t, err)
				require.NoError(t, program.Run())
				if sums := slices.Compact(deviceValues[float32](t, e, out)); len(sums) > 1 || sums[0] != float32(inner) {
					wrong = append(wrong, inner)
				}
				program.Close()
			}
			assert.Empty(t, wrong, "%v of %+v", sides, c)
		}
	}
}

func encoded(format quant.Format, value float32) []byte {
	return backend.Bytes([]uint32{format.Encode(value)})[:format.Bits()/8]
}

func TestOnlyWeightsThatNothingWritesAreReadEarly(t *testing.T) {
	weights := backend.NewTensor(quant.BF16, 96, 64)
	product := func(first int) *backend.MatMul {
		k := plainProduct(quant.BF16, 1, 32, 64)
		k.B.Codes = weights.Slice(first, 32)
		return k
	}
	cast := &backend.Cast{Source: backend.Read(backend.NewTensor(quant.FP32, 33, 64)), Dense: weights.Slice(0, 33)}
	for arch, want := range map[int][]bool{90: {false, false, false, true}, 89: {false, false, false, false}} {
		var got []bool
		for _, step := range planKernels(t, arch, []backend.Kernel{product(64), cast, product(32), product(64)}).Steps {
			got = append(got, step.Launch.Overlaps)
		}
		assert.Equal(t, want, got, arch)
	}
}
