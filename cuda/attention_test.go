package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/cuda/internal/plan"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/testing/kerneltest"
	"github.com/octocoral-ml/octocoral/quant"
)

// plannedAs runs on its GPU what would be planned for another.
type plannedAs struct {
	*engine
	planArch, planMultiprocessors int
}

func (e plannedAs) Compile(kernels []backend.Kernel, options backend.Options) (backend.Program, error) {
	g := e.describe()
	g.Arch, g.Multiprocessors = min(g.Arch, e.planArch), e.planMultiprocessors
	schedule, err := plan.For(g, options.Control, kernels)
	if err != nil {
		return nil, err
	}
	return e.link(schedule, options.Capture)
}

// forEachTensorCore runs a test with mma.sync, and with the best that the GPU has.
// With so few multiprocessors, each of Hopper's blocks goes through many work items.
func forEachTensorCore(t *testing.T, test func(*testing.T, backend.Engine)) {
	for _, arch := range []int{80, 90} {
		t.Run(fmt.Sprint("sm_", arch), func(t *testing.T) { test(t, plannedAs{gpuEngine(t).(*engine), arch, 2}) })
	}
}

type attentionSize struct {
	format                      quant.Format
	batch, heads, tokens, width int
}

func (z attentionSize) String() string {
	return fmt.Sprintf("%v/%dx%dx%dx%d", z.format, z.batch, z.heads, z.tokens, z.width)
}

// kernel returns both passes' tensors, each from tensor.
func (z attentionSize) kernel(tensor func(name string, format quant.Format, rows, cols int) backend.Tensor) *backend.AttentionBackward {
	rows, channels := z.batch*z.tokens, z.heads*z.width
	a := backend.Attention{Batch: z.batch, Heads: z.heads, Causal: true}
	a.Q, a.K, a.V = backend.Thirds(tensor("QKV", z.format, rows, 3*channels))
	a.Out, a.LogSumExp = tensor("Out", z.format, rows, channels), tensor("LogSumExp", quant.FP32, z.batch*z.heads, z.tokens)
	k := &backend.AttentionBackward{Forward: a, DOut: tensor("DOut", z.format, rows, channels)}
	k.DQ, k.DK, k.DV = backend.Thirds(tensor("DQKV", z.format, rows, 3*channels))
	return k
}

func (z attentionSize) unplaced() *backend.AttentionBackward {
	return z.kernel(func(_ string, format quant.Format, rows, cols int) backend.Tensor {
		return backend.NewTensor(format, rows, cols)
	})
}

// attentionCase has standard normal inputs, but for values planted by tensor and index.
type attentionCase struct {
	attentionSize
	planted     map[string]map[int]float32
	misalign    int // bytes
	forwardOnly bool
}

func (c attentionCase) build(s *kerneltest.Setup) {
	k := c.kernel(func(name string, format quant.Format, rows, cols int) backend.Tensor {
		if name != "QKV" && name != "DOut" {
			return s.Output(name, format, rows, cols)
		}
		return s.Input(name, format, rows, cols, func(random *rand.Rand, x []float32, cols int) {
			kerneltest.Normal(1)(random, x, cols)
			for i, value := range c.planted[name] {
				x[i] = value
			}
		})
	})
	if c.misalign > 0 {
		qkv := k.Forward.Q.Tensor
		s.Misalign(&qkv, c.misalign)
		k.Forward.Q, k.Forward.K, k.Forward.V = backend.Thirds(qkv)
	}
	// Terms reach about 4, and BF16 rounds their weights to 2^-9.
	exact := kerneltest.Bound{Absolute: 0x1p-15, Relative: 0x1p-20}
	rounded := map[quant.Format]kerneltest.Bound{quant.FP32: exact, quant.BF16: {Absolute: 0x1p-6}}[c.format]
	s.Run(&k.Forward).Within(k.Forward.Out, rounded).Within(k.Forward.LogSumExp, exact)
	if !c.forwardOnly {
		s.Run(k).Within(k.DQ.Tensor, rounded)
	}
}

// attentionCases add, to the common suite's, what depends on the GPU's tiling.
func attentionCases() (cases []kerneltest.Case) {
	add := func(name string, short bool, c attentionCase) {
		cases = append(cases, kerneltest.Case{Name: fmt.Sprint(name, "/", c.attentionSize), Short: short, Build: c.build})
	}
	for _, z := range []attentionSize{
		{quant.FP32, 1, 2, 70, 1}, {quant.FP32, 1, 2, 70, 256}, {quant.BF16, 1, 2, 70, 250}, {quant.BF16, 2, 1, 130, 96},
	} {
		add("Width", false, attentionCase{attentionSize: z})
	}
	for _, width := range []int{32, 64, 128} {
		for _, tokens := range []int{63, 65, 128, 129, 256, 257, 321, 777} {
			add("Tiling", tokens == 321 && width > 32, attentionCase{attentionSize: attentionSize{quant.BF16, 3, 1, tokens, width}})
		}
	}
	add("Misaligned", true, attentionCase{attentionSize: attentionSize{quant.BF16, 1, 2, 70, 64}, misalign: 2})

	for _, z := range []attentionSize{{quant.FP32, 2, 2, 270, 64}, {quant.BF16, 2, 2, 270, 64}, {quant.BF16, 2, 2, 270, 128}} {
		channels, last := z.heads*z.width, z.tokens-1
		const query, key, value = 0, 1, 2
		at := func(token, part int) int { return (3*token + part) * channels }
		nan := func(tensor string, index int) attentionCase {
			return attentionCase{attentionSize: z, planted: map[string]map[int]float32{tensor: {index: float32(math.NaN())}}}
		}
		// A masked weight of zero times NaN is NaN, so a NaN may also reach the earlier
		// tokens of its tile. These places leave it none to reach.
		add("NaN/query", false, nan("QKV", at(last, query)))
		add("NaN/key", false, nan("QKV", at(z.tokens, key)))
		add("NaN/value", false, nan("QKV", at(z.tokens, value)))
		add("NaN/gradient", false, nan("DOut", last*channels))
		later := nan("QKV", at(70, key))
		later.forwardOnly = true
		add("NaN/later key", false, later)

		// Every third query meets, steps after its first, a key that outweighs all so
		// far by 2^45 or more, and some by more than FP32 can hold.
		sink := map[int]float32{at(70, key): 48}
		for token := 0; token < z.tokens; token += 3 {
			sink[at(token, query)] = float32(8 + 16*(token/250))
		}
		add("Sink", false, attentionCase{attentionSize: z, planted: map[string]map[int]float32{"QKV": sink}, forwardOnly: true})
	}
	return cases
}

// longAttentionCases have enough tiles for each pass's most consumers on Hopper, and
// enough steps to go round their pipeline.
func longAttentionCases() (cases []kerneltest.Case) {
	for _, width := range []int{64, 128} {
		add := func(name string, a kerneltest.Attention) {
			a.Format, a.Width, a.Layout = quant.BF16, width, kerneltest.Inset
			cases = append(cases, a.Cases(fmt.Sprint("long ", name, "/", a), 1, false)...)
		}
		add("encoder", kerneltest.Attention{Batch: 3, Heads: 1, KVHeads: 1, Queries: 400, Keys: 400, Lengths: []int32{70, 400, 191}})
		add("cross", kerneltest.Attention{Batch: 1, Heads: 2, KVHeads: 1, Queries: 321, Keys: 449})
		add("grouped", kerneltest.Attention{Batch: 1, Heads: 6, KVHeads: 2, Queries: 390, Keys: 390, Causal: true})
		add("padded", kerneltest.Attention{Batch: 3, Heads: 2, KVHeads: 1, Queries: 400, Keys: 400, Lengths: []int32{70, 400, 257}, Causal: true})
		add("cache", kerneltest.Attention{Batch: 3, Heads: 2, KVHeads: 1, Queries: 300, Keys: 700, Lengths: []int32{683, 100, 365}, Causal: true})
	}
	return cases
}

// everyLengthCases end a sequence, and shift the diagonal, at every place in a tile.
// Their scores are large, so that the softmax has to rescale.
func everyLengthCases() []kerneltest.Case {
	a := kerneltest.Attention{Format: quant.BF16, Heads: 2, KVHeads: 1, Queries: 66, Keys: 132, Width: 64, Causal: true, Layout: kerneltest.Separate}
	for length := range int32(a.Keys) {
		a.Batch, a.Lengths = a.Batch+1, append(a.Lengths, length+1)
	}
	return a.Cases(fmt.Sprint("every length/", a), 4, false)
}

func TestAttentionMatchesReference(t *testing.T) {
	forEachTensorCore(t, func(t *testing.T, e backend.Engine) {
		common := slices.DeleteFunc(kerneltest.Cases(e.Info()), func(c kerneltest.Case) bool {
			return !strings.HasPrefix(c.Name, "Attention")
		})
		kerneltest.RunCases(t, e, slices.Concat(common, attentionCases(), longAttentionCases(), everyLengthCases()))
	})
}

// The last of many sequences, beyond 2^31 elements, must give what the first gives.
func TestAttentionReachesFarOffsets(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes 12 GiB of the GPU's memory")
	}
	forEachTensorCore(t, func(t *testing.T, e backend.Engine) {
		z := attentionSize{quant.BF16, 2800, 16, 128, 128}
		k, control := z.unplaced(), backend.NewControl()
		require.NoError(t, e.Alloc(control.Buffer))
		kerneltest.Walk(k, func(tensor *backend.Tensor) {
			if tensor.Buffer.Address != 0 {
				return
			}
			if err := e.Alloc(tensor.Buffer); err != nil {
				t.Skip(err)
			}
		})
		ends := func(tensor backend.Tensor) [2]backend.Tensor {
			return [2]backend.Tensor{tensor.Slice(0, z.tokens), tensor.Slice(tensor.Rows-z.tokens, z.tokens)}
		}
		random := rand.New(rand.NewPCG(1, 2))
		for _, input := range []backend.Tensor{k.Forward.Q.Tensor, k.DOut} {
			values := make([]float32, z.tokens*input.Cols)
			kerneltest.Normal(1)(random, values, input.Cols)
			for _, end := range ends(input) {
				require.NoError(t, backend.WriteFloats(e, end, values))
			}
		}
		program, err := e.Compile([]backend.Kernel{&k.Forward, k}, backend.Options{Control: control})
		require.NoError(t, err)
		defer program.Close()
		require.NoError(t, program.Run())
		for _, output := range []backend.Tensor{k.Forward.Out, k.DQ.Tensor} {
			var values [2][]float32
			for i, end := range ends(output) {
				values[i], err = backend.ReadFloats(e, end)
				require.NoError(t, err)
			}
			assert.Positive(t, slices.Max(values[0]))
			assert.True(t, slices.Equal(values[0], values[1]), "the sequences differ")
		}
	})
}

func TestAttentionChoosesItsMethod(t *testing.T) {
	for _, c := range []struct {
		arch, width, offset int
		format              quant.Format
		want                string
	}{
		{90, 64, 0, quant.BF16, "WGMMA"}, {90, 128, 0, quant.BF16, "WGMMA"},
		{90, 32, 0, quant.BF16, "MMA"}, {89, 128, 0, quant.BF16, "MMA"}, {80, 64, 0, quant.BF16, "MMA"},
		{90, 64, 0, quant.FP32, "GENERAL"}, {90, 256, 0, quant.BF16, "GENERAL"}, {90, 64, 8, quant.BF16, "GENERAL"},
	} {
		k := attentionSize{c.format, 2, 3, 100, c.width}.unplaced()
		k.Forward.V.Offset, k.Forward.V.Buffer.Size = c.offset, k.Forward.V.Size()+c.offset
		steps := planKernels(t, c.arch, []backend.Kernel{&k.Forward, k}).Steps
		require.Len(t, steps, 3)
		for _, s := range steps {
			assert.Contains(t, s.Launch.Module.Defines, "METHOD=ATTENTION_"+c.want, "%+v", c)
			if c.want != "WGMMA" {
				assert.LessOrEqual(t, s.Launch.Shared, 99<<10, "the limit of sm_86 and sm_89")
			}
		}
	}
}

func TestAttentionUsesTensorCoresInEveryMode(t *testing.T) {
	for _, kernel := range kerneltest.Kernels(infoOf(90)) {
		k, ok := kernel.(*backend.AttentionBackward)
		if !ok || k.DOut.Format != quant.BF16 || k.DQ.First%8 != 0 {
			continue
		}
		if want, ok := map[int]string{32: "MMA", 64: "WGMMA", 128: "WGMMA"}[k.Forward.Shape().Width]; ok {
			for _, s := range planKernels(t, 90, []backend.Kernel{&k.Forward, k}).Steps {
				assert.Contains(t, s.Launch.Module.Defines, "METHOD=ATTENTION_"+want)
			}
		}
	}
}

func TestAttentionRefusesWhatItCannotDo(t *testing.T) {
	for want, z := range map[string]attentionSize{
		"width 257 is beyond the GPU's limit of 256": {quant.FP32, 1, 1, 4, 257},
		"takes FP32 or BF16":                         {quant.E4M3, 1, 1, 4, 64},
		"use a smaller batch":                        {quant.BF16, 1 << 20, 64, 64, 1},
	} {
		k := z.unplaced()
		for _, kernel := range []backend.Kernel{&k.Forward, k} {
			_, err := plan.For(gpuOf(90), backend.NewControl(), []backend.Kernel{kernel})
			assert.ErrorContains(t, err, want)
		}
	}
}

// BenchmarkAttention times one layer of the 10m, 124m and 1.3b models.
func BenchmarkAttention(b *testing.B) {
	e := gpuEngine(b).(*engine)
	for _, arch := range slices.Compact([]int{80, e.arch()}) {
		for _, z := range []attentionSize{
			{quant.FP32, 64, 6, 256, 64}, {quant.BF16, 64, 6, 256, 64}, {quant.BF16, 32, 12, 1024, 64}, {quant.BF16, 16, 16, 1024, 128},
		} {
			for _, forwardOnly := range []bool{true, false} {
				name := fmt.Sprintf("sm_%d/%v/%s", arch, z, map[bool]string{true: "forward", false: "backward"}[forwardOnly])
				b.Run(name, func(b *testing.B) {
					c := kerneltest.Case{Name: name, Build: attentionCase{attentionSize: z, forwardOnly: forwardOnly}.build}
					c.Benchmark(b, plannedAs{e, arch, e.multiprocessors})
				})
			}
		}
	}
}

// BenchmarkModesOfAttention times an encoder like MiniLM, and the grouped heads of Llama-style models.
func BenchmarkModesOfAttention(b *testing.B) {
	e := gpuEngine(b)
	for _, a := range []kerneltest.Attention{
		{Batch: 64, Heads: 12, KVHeads: 12, Queries: 256, Keys: 256, Width: 32, Lengths: slices.Repeat([]int32{256, 40, 130, 90}, 16)},
		{Batch: 8, Heads: 32, KVHeads: 8, Queries: 1024, Keys: 1024, Width: 64, Causal: true},
		{Batch: 8, Heads: 32, KVHeads: 8, Queries: 1024, Keys: 1024, Width: 128, Causal: true},
	} {
		a.Format, a.Layout = quant.BF16, kerneltest.Separate
		for _, pass := range []string{"forward", "backward"} {
			c := kerneltest.Case{Name: fmt.Sprint(a, "/", pass), Build: func(s *kerneltest.Setup) {
				k := a.Backward(s, a.Forward(s, kerneltest.Normal(1)), kerneltest.Normal(1))
				if s.Run(&k.Forward); pass == "backward" {
					s.Run(k)
				}
			}}
			b.Run(c.Name, func(b *testing.B) { c.Benchmark(b, e) })
		}
	}
}
