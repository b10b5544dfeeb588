package nn_test

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/recipe"
)

func weightsPath(t *testing.T) string { return filepath.Join(t.TempDir(), "my modèle.safetensors") }

func fileOf(t *testing.T, tensors ...checkpoint.Tensor) string {
	path := weightsPath(t)
	require.NoError(t, checkpoint.Write(path, tensors, nil))
	return path
}

// layer has a weight of 2 x 3 and a bias of 2.
func layer(name string, seed uint64) []*autograd.Param {
	return must(nn.NewLinear(3, 2, nn.Options{Name: name, Init: nn.Normal(1, seed)})).Params()
}

func valuesOf(params []*autograd.Param) (values [][]float32) {
	for _, p := range params {
		values = append(values, must(p.Read()))
	}
	return values
}

func stored(name string, dtype checkpoint.DType, values []float32, shape ...int) checkpoint.Tensor {
	format, _ := dtype.Format()
	var data []byte
	for _, value := range values {
		data = append(data, binary.LittleEndian.AppendUint32(nil, format.Encode(value))[:format.Bits()/8]...)
	}
	return checkpoint.Tensor{Name: name, DType: dtype, Shape: shape, Data: data}
}

func TestWeightsComeBackExactly(t *testing.T) {
	path := weightsPath(t)
	saved, loaded := slices.Concat(layer("a", 1), layer(`"é" b`, 1)), slices.Concat(layer("a", 2), layer(`"é" b`, 2))
	require.NoError(t, saved[1].Write([]float32{math.SmallestNonzeroFloat32, -math.MaxFloat32}))
	require.NoError(t, nn.SaveWeights(path, slices.Concat(saved, []*autograd.Param{nil, saved[0]})))

	file := must(checkpoint.Open(path))
	defer file.Close()
	assert.Equal(t, []string{`"é" b.bias`, `"é" b.weight`, "a.bias", "a.weight"}, file.Names())
	info, _ := file.Info("a.weight")
	assert.Equal(t, checkpoint.Info{DType: checkpoint.F32, Shape: []int{2, 3}}, info)

	require.NoError(t, nn.LoadWeights(path, slices.Concat([]*autograd.Param{nil, loaded[2]}, loaded)))
	assert.Equal(t, valuesOf(saved), valuesOf(loaded))
}

func TestBadParametersLeaveTheFileAlone(t *testing.T) {
	path := weightsPath(t)
	require.NoError(t, nn.SaveWeights(path, layer("a", 1)))
	before := must(os.ReadFile(path))
	for message, params := range map[string][]*autograd.Param{
		`two parameters are named "a.weight": give each layer its own Options.Name`: slices.Concat(layer("a", 2), layer("a", 3)),
		"there are no parameters": {nil},
	} {
		require.ErrorContains(t, nn.SaveWeights(path, params), message)
		require.ErrorContains(t, nn.LoadWeights(path, params), message)
	}
	assert.Equal(t, before, must(os.ReadFile(path)))
	require.ErrorIs(t, nn.SaveWeights(filepath.Join(t.TempDir(), "absent", "w"), layer("a", 1)), fs.ErrNotExist)
}

func TestLoadTakesHalvesAndIgnoresOtherTensors(t *testing.T) {
	weight, bias := []float32{1, -2, 0.5, 3, 0, 96}, []float32{0.25, -7}
	for _, dtype := range []checkpoint.DType{checkpoint.F32, checkpoint.F16, checkpoint.BF16} {
		params := layer("a", 1)
		ids := checkpoint.Tensor{Name: "position_ids", DType: "I64", Shape: []int{1}, Data: make([]byte, 8)}
		require.NoError(t, nn.LoadWeights(fileOf(t, stored("a.weight", dtype, weight, 2, 3), stored("a.bias", dtype, bias, 2), ids), params))
		assert.Equal(t, [][]float32{weight, bias}, valuesOf(params), dtype)
	}
}

func TestTensorThatDoesNotFitChangesNothing(t *testing.T) {
	weight := func(name string, dtype checkpoint.DType, shape ...int) checkpoint.Tensor {
		return stored(name, dtype, make([]float32, 6), shape...)
	}
	half := weight("h.2.weight", checkpoint.F16, 2, 3)
	for message, tensors := range map[string][]checkpoint.Tensor{
		`no tensor "h.2.weight": use this model's file`:           {weight("embedding", checkpoint.F32, 2, 3)},
		`no tensor "h.2.weight", but there is "model.h.2.weight"`: {weight("h.3.weight", checkpoint.F32, 2, 3), weight("model.h.2.weight", checkpoint.F32, 2, 3)},
		`but there is "h_2.weights"`:                              {weight("h_2.weights", checkpoint.F32, 2, 3)},
		`but there is "H.2.WEIGHT"`:                               {weight("H.2.WEIGHT", checkpoint.F32, 2, 3)},
		`but there is "h.2.weight "`:                              {weight("h.2.weight ", checkpoint.F32, 2, 3)},
		`"h.2.weight" has shape [6], not [2 3]`:                   {weight("h.2.weight", checkpoint.F32, 6)},
		`has shape [3 2], not [2 3]: if it is stored (in, out)`:   {weight("h.2.weight", checkpoint.F32, 3, 2)},
		`"h.2.weight" is F8_E4M3: convert it`:                     {weight("h.2.weight", checkpoint.F8E4M3, 2, 3)},
		`"h.2.weight:scale" is not one positive`:                  {half, checkpoint.FromFloat32("h.2.weight:scale", []float32{1, 1}, 2)},
		`cannot scale "h.2.weight"`:                               {half, checkpoint.FromFloat32("h.2.weight:scale", []float32{float32(math.NaN())})},
		`"h.2.weight:scale" is U8`:                                {half, {Name: "h.2.weight:scale", DType: "U8", Data: []byte{1}}},
	} {
		params := []*autograd.Param{layer("h.1", 1)[0], layer("h.2", 1)[0]}
		before := valuesOf(params)
		require.ErrorContains(t, nn.LoadWeights(fileOf(t, append(tensors, weight("h.1.weight", checkpoint.F32, 2, 3))...), params), message)
		assert.Equal(t, before, valuesOf(params), message)
	}
}

func TestDamagedFileChangesNothing(t *testing.T) {
	path, params := weightsPath(t), layer("a", 1)
	before := valuesOf(params)
	require.ErrorIs(t, nn.LoadWeights(path, params), fs.ErrNotExist)
	require.ErrorContains(t, nn.LoadWeights(t.TempDir(), params), "name a .safetensors file")
	require.NoError(t, nn.SaveWeights(path, layer("a", 2)))
	whole := must(os.ReadFile(path))
	for message, content := range map[string][]byte{
		"0 bytes cannot hold":    nil,
		"copy the file again":    whole[:len(whole)-1],
		"belong to no tensor":    append(bytes.Clone(whole), "\r\n"...),
		"not a safetensors file": append([]byte("\uFEFF"), whole...),
		"git lfs pull":           []byte("version https://git-lfs.github.com/spec/v1\n"),
		"such as torch.save":     append([]byte("PK\x03\x04"), whole...),
	} {
		require.NoError(t, os.WriteFile(path, content, 0o666))
		require.ErrorContains(t, nn.LoadWeights(path, params), message)
		assert.Equal(t, before, valuesOf(params), message)
	}
}

// counter is a tiny FP8 language model on an open machine, which trains it if there is a solver.
type counter struct {
	params []*autograd.Param
	loss   *gorgonia.Node
	vm     *autograd.VM
}

func newCounter(t *testing.T, seed uint64, solver gorgonia.Solver) counter {
	options := nn.Options{Recipe: must(recipe.Named("fp8")), Init: nn.Normal(0.1, seed)}
	embedding, mlp := must(nn.NewEmbedding(4, 16, options)), must(nn.NewLayerNormMLP(16, 32, options))
	g := gorgonia.NewGraph()
	tokens := func(name string, ids ...int32) *gorgonia.Node {
		return gorgonia.NewVector(g, tensor.Int32, gorgonia.WithName(name), gorgonia.WithValue(tensor.New(tensor.WithBacking(ids))))
	}
	x := must(mlp.Forward(must(embedding.Forward(tokens("ids", 0, 1, 2, 3)))))
	c := counter{params: slices.Concat(embedding.Params(), mlp.Params()), loss: must(embedding.Loss(x, tokens("targets", 1, 2, 3, 0)))}
	if solver != nil {
		must(gorgonia.Grad(c.loss, autograd.Nodes(g, c.params...)...))
	}
	c.vm = must(autograd.NewVM(g, autograd.VMOptions{Solver: solver}))
	t.Cleanup(func() { assert.NoError(t, c.vm.Close()) })
	return c
}

func (c counter) run(t *testing.T) float32 {
	require.NoError(t, c.vm.RunAll())
	return c.loss.Value().Data().(float32)
}

func TestOpenMachineRunsOnLoadedWeights(t *testing.T) {
	path, saved, loaded := weightsPath(t), newCounter(t, 1, nil), newCounter(t, 2, nil)
	want := saved.run(t)
	require.NotEqual(t, want, loaded.run(t))
	require.NoError(t, nn.SaveWeights(path, saved.params))
	require.NoError(t, nn.LoadWeights(path, loaded.params))
	assert.Equal(t, want, loaded.run(t))
}

func TestLoadTakesTheWeightsOfASnapshot(t *testing.T) {
	for _, level := range []optim.Level{optim.FP32, optim.O2} {
		solver := must(optim.NewAdamW(optim.AdamWOptions{Rate: 0.01, Level: level}))
		t.Cleanup(func() { assert.NoError(t, solver.Close()) })
		path, trained, loaded := weightsPath(t), newCounter(t, 1, solver), newCounter(t, 2, nil)
		trained.run(t)
		tensors, metadata, err := solver.Snapshot(trained.params)
		require.NoError(t, err)
		require.NoError(t, checkpoint.Write(path, tensors, metadata))
		want := valuesOf(trained.params)
		trained.run(t)
		for _, c := range []counter{loaded, trained} {
			require.NoError(t, nn.LoadWeights(path, c.params))
			assert.Equal(t, want, valuesOf(c.params), level)
		}
	}
}
