package cuda

import (
	"fmt"
	"math/rand/v2"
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

// layerProduct is one of the three products of a linear layer.
type layerProduct struct {
	name string
	*backend.MatMul
}

// layerProducts returns a layer's products under each kind of scaling that info
// allows, with the epilogues that training uses.
func layerProducts(info backend.Info, tokens, in, out int) (products []layerProduct) {
	bf16 := quant.Spec{Format: quant.BF16}
	for _, kind := range []struct {
		name    string
		x, w, g quant.Spec
	}{
		{"bf16", bf16, bf16, bf16},
		{"scaled-bf16", bf16, bf16, bf16},
		{"fp8", e4m3In(0, 0), e4m3In(0, 0), quant.Spec{Format: quant.E5M2}},
		{"rowwise", e4m3In(1, 0), e4m3In(1, 0), e4m3In(1, 0)},
		{"blockwise", e4m3In(1, 128), e4m3In(128, 128), e4m3In(1, 128)},
	} {
		if kind.x != bf16 && !info.MultipliesFP8(kind.x, kind.w) {
			continue
		}
		forward := specProduct(kind.x, kind.w, quant.BF16, tokens, out, in)
		forward.Bias, forward.FastAccumulation = backend.NewTensor(quant.BF16, 1, out), true
		if out <= in {
			forward.Addend = backend.NewTensor(quant.BF16, tokens, out)
		}
		dgrad, wgrad := specProduct(kind.g, kind.w, quant.BF16, tokens, in, out), specProduct(kind.g, kind.x, quant.FP32, out, in, tokens)
		wgrad.Addend = wgrad.Out
		if kind.x == bf16 {
			for _, f := range []*backend.Factor{&dgrad.B, &wgrad.A, &wgrad.B} {
				f.Codes, f.Transposed = f.Codes.Reshape(f.Codes.Cols, f.Codes.Rows), true
			}
		}
		for i, k := range []*backend.MatMul{forward, dgrad, wgrad} {
			if kind.name == "scaled-bf16" {
				k.A.Scale = backend.NewTensor(quant.FP32, 1, 2)
			}
			products = append(products, layerProduct{kind.name + "/" + []string{"forward", "dgrad", "wgrad"}[i], k})
		}
	}
	return products
}

// modelLayers are the tokens, inputs and outputs of the example GPT's layers.
var modelLayers = map[string][][3]int{
	"10m":  {{16384, 384, 1152}, {16384, 384, 384}, {16384, 384, 1536}, {16384, 1536, 384}, {16384, 384, 256}},
	"124m": {{32768, 768, 2304}, {32768, 768, 768}, {32768, 768, 3072}, {32768, 3072, 768}, {4096, 768, 50304}},
}

func TestModelProductsTakeNoExtraPass(t *testing.T) {
	check := func(t *testing.T, g plan.GPU) {
		for _, layer := range slices.Concat(modelLayers["10m"], modelLayers["124m"]) {
			for _, k := range layerProducts(g.Info, layer[0], layer[1], layer[2]) {
				// Made-up places tell the tensors from each other and from scratch.
				var next uintptr
				kerneltest.Walk(k.MatMul, func(t *backend.Tensor) {
					next += backend.Alignment
					t.Buffer.Address = next
				})
				s, err := plan.For(g, backend.Tensor{}, []backend.Kernel{k.MatMul})
				require.NoError(t, err)
				last := s.Steps[len(s.Steps)-1].Product
				require.NotNil(t, last, "%s %v", k.name, layer)
				at := last.Addresses()
				assert.Equal(t, []uintptr{plan.Address(k.A.Codes), plan.Address(k.B.Codes), plan.Address(k.Out)},
					[]uintptr{at.A, at.B, at.Out}, "%s %v", k.name, layer)
				assert.True(t, len(s.Steps) == 1 || last.A.Scaling != cublaslt.ByTensor, "only row and block scales are laid out anew")
			}
		}
	}
	t.Run("documented", func(t *testing.T) { check(t, gpuOf(90)) })
	t.Run("GPU", func(t *testing.T) { check(t, gpuEngine(t).(*engine).describe()) })
}

func BenchmarkProducts(b *testing.B) {
	e := gpuEngine(b)
	control := *allocated(b, e, new(backend.NewControl()))
	// Zeros would flatter the tensor cores, so every tensor repeats these normal values.
	random, noise := rand.New(rand.NewPCG(1, 2)), map[quant.Format][]byte{}
	for _, format := range []quant.Format{quant.FP32, quant.BF16, quant.E4M3, quant.E5M2} {
		for range 1 << 20 {
			noise[format] = append(noise[format], encoded(format, float32(random.NormFloat64()))...)
		}
	}
	fill := func(t *backend.Tensor) {
		require.NoError(b, e.Alloc(t.Buffer))
		for at := 0; at < t.Len(); at += 1 << 20 {
			require.NoError(b, e.Write(t.Reshape(t.Len(), 1).Slice(at, min(1<<20, t.Len()-at)), noise[t.Format]))
		}
	}
	for _, model := range []string{"10m", "124m"} {
		for _, layer := range modelLayers[model] {
			for _, k := range layerProducts(e.Info(), layer[0], layer[1], layer[2]) {
				b.Run(fmt.Sprintf("%s/%dx%dx%d/%s", model, layer[0], layer[1], layer[2], k.name), func(b *testing.B) {
					kerneltest.Walk(k.MatMul, func(t *backend.Tensor) {
						if t.Buffer.Address == 0 {
							fill(t)
						}
					})
					defer kerneltest.Walk(k.MatMul, func(t *backend.Tensor) { e.Free(t.Buffer) })
					timeProduct(b, e, control, k.MatMul)
				})
			}
		}
	}
}

func timeProduct(b *testing.B, e backend.Engine, control backend.Tensor, k *backend.MatMul) {
	const repeats = 10 // to share out the wait for the device
	program, err := e.Compile(slices.Repeat([]backend.Kernel{k}, repeats), backend.Options{Control: control, Capture: true})
	require.NoError(b, err)
	defer program.Close()
	run := func() {
		require.NoError(b, program.Run())
		deviceValues[int32](b, e, control)
	}
	run()
	for b.Loop() {
		run()
	}
	_, inner := k.A.Shape()
	nanoseconds := float64(b.Elapsed().Nanoseconds()) / float64(b.N*repeats)
	b.ReportMetric(nanoseconds, "ns/op")
	b.ReportMetric(2e-3*float64(k.Out.Len())*float64(inner)/nanoseconds, "TFLOP/s")
}
