package main

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/checkpoint"
)

func normal(seed uint64, count int, std float32) []float32 {
	random, x := rand.New(rand.NewPCG(seed, 0)), make([]float32, count)
	for i := range x {
		x[i] = std * float32(random.NormFloat64())
	}
	return x
}

func transposed(x []float32, rows, cols int) (t []float32) {
	for col := range cols {
		for row := range rows {
			t = append(t, x[row*cols+col])
		}
	}
	return t
}

func withConfig(t *testing.T, path, config string) string {
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "config.json"), []byte(config), 0o600))
	return path
}

// rounded returns what --out writes under nvfp4, and the table.
func rounded(t *testing.T, path string, flags ...string) (*checkpoint.File, string) {
	out := filepath.Join(t.TempDir(), "out.safetensors")
	table := succeed(t, append(flags, path, "--scheme", "nvfp4", "--out", out)...)
	return open(t, out), table
}

// alone rounds one matrix along its last axis.
func alone(t *testing.T, x []float32, rows, cols int) []float32 {
	file, _ := rounded(t, write(t, checkpoint.FromFloat32("x", x, rows, cols)))
	return values(t, file, "x")
}

func TestScalesPassThrough(t *testing.T) {
	x := normal(1, 12, 1)
	scales := []string{"a.weight_scale_inv", "b.scales", "b.biases", "elsewhere.weight_scale", "elsewhere.up_proj_scale_inv"}
	tensors := []checkpoint.Tensor{
		{Name: "a.weight", DType: checkpoint.F8E4M3, Shape: []int{1, 2}, Data: []byte{1, 2}},
		{Name: "b.weight", DType: "U8", Shape: []int{1, 2}, Data: []byte{1, 2}},
	}
	matrices := []string{"scale.weight", "c.scale_table"}
	for _, name := range slices.Concat(scales, matrices) {
		tensors = append(tensors, checkpoint.FromFloat32(name, x, 3, 4))
	}
	file, table := rounded(t, write(t, tensors...))
	for _, name := range scales {
		assert.Equal(t, x, values(t, file, name), name)
		assert.Contains(t, table, `"`+name+`": scale of a quantized tensor`)
	}
	for _, name := range matrices {
		assert.NotEqual(t, x, values(t, file, name), name)
	}
}

func TestBlocksRunAlongTheContractedAxis(t *testing.T) {
	const block, table = "transformer.h.0.attn.c_attn.weight", "transformer.wte.weight"
	x := normal(2, 32*96, 1)
	last, first := alone(t, x, 32, 96), transposed(alone(t, transposed(x, 32, 96), 96, 32), 96, 32)
	require.NotEqual(t, last, first)
	for _, c := range []struct {
		config       string
		flags        []string
		block, table []float32
	}{
		{`{"model_type": "gpt2"}`, nil, first, last},
		{"\ufeff{\"model_type\": \"gpt2\"}\r\n", nil, first, last},
		{`{"model_type": "gpt_bigcode"}`, nil, last, last},
		{`{"time_step_limit": [0.0, Infinity], "model_type": "mamba2"}`, nil, last, last},
		{`{"low": -Infinity, "model_type": "gpt2", "unset": NaN}`, nil, first, last},
		{`{"model_type": "gpt2"}`, []string{"--axis", "last"}, last, last},
		{"torn", []string{"--axis", "First"}, first, first},
	} {
		path := write(t, checkpoint.FromFloat32(block, x, 32, 96), checkpoint.FromFloat32(table, x, 32, 96))
		file, _ := rounded(t, withConfig(t, path, c.config), c.flags...)
		assert.True(t, slices.Equal(c.block, values(t, file, block)), "%s %s", c.config, c.flags)
		assert.True(t, slices.Equal(c.table, values(t, file, table)), "%s %s", c.config, c.flags)
	}

	// gpt train's checkpoint lies beside its model, and is (out, in).
	file, _ := rounded(t, withConfig(t, write(t, checkpoint.FromFloat32(block, x, 96, 32)), `{"model_type": "gpt2"}`))
	assert.Equal(t, alone(t, x, 96, 32), values(t, file, block))
}

func TestEachOfAStackIsQuantizedOnItsOwn(t *testing.T) {
	const stack = "mlp.experts.down_proj"
	small, large := normal(3, 16*32, 1e-3), normal(4, 16*32, 1e3)
	path := write(t, checkpoint.FromFloat32(stack, slices.Concat(small, large), 2, 16, 32),
		checkpoint.FromFloat32(stack+"_bias", small[:64], 2, 32), checkpoint.FromFloat32("conv", small, 2, 4, 8, 8))
	file, table := rounded(t, path)
	assert.Equal(t, slices.Concat(alone(t, small, 16, 32), alone(t, large, 16, 32)), values(t, file, stack))
	assert.Contains(t, table, "2 matrices of 16 x 32\n")
	for _, name := range []string{stack + "_bias", "conv"} {
		assert.Contains(t, table, `"`+name+`": not a matrix`)
	}

	file, table = rounded(t, withConfig(t, path, `{"model_type": "gpt_oss"}`))
	assert.Equal(t, transposed(alone(t, transposed(large, 16, 32), 32, 16), 32, 16), values(t, file, stack)[16*32:])
	assert.Contains(t, table, "along the first axis")
}
