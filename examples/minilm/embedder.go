package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/nn"
)

// embedder is a frozen encoder. Goroutines may share it.
type embedder struct {
	*autograd.Frozen
	config config
}

// load reads config.json and model.safetensors from a folder.
func load(folder string, options nn.Options) (*embedder, error) {
	c, err := readConfig(filepath.Join(folder, "config.json"))
	if err != nil {
		return nil, err
	}
	e, err := newEncoder(c, options)
	if err != nil {
		return nil, err
	}
	if err := nn.LoadWeights(filepath.Join(folder, "model.safetensors"), e.params); err != nil {
		return nil, err
	}
	// The frozen model takes batches of any other size and length too.
	g := gorgonia.NewGraph()
	ids := gorgonia.NewMatrix(g, tensor.Int32, gorgonia.WithName("ids"), gorgonia.WithShape(2, 2))
	lengths := gorgonia.NewVector(g, tensor.Int32, gorgonia.WithName("lengths"), gorgonia.WithShape(2))
	mask := gorgonia.NewMatrix(g, tensor.Float32, gorgonia.WithName("mask"), gorgonia.WithShape(2, 2))
	vectors, err := e.embed(ids, lengths, mask)
	if err != nil {
		return nil, err
	}
	frozen, err := autograd.FreezeModel(gorgonia.Nodes{ids, lengths, mask}, gorgonia.Nodes{vectors})
	if err != nil {
		return nil, err
	}
	return &embedder{frozen, c}, nil
}

func readConfig(path string) (config, error) {
	file := struct {
		config
		Type       string `json:"model_type"`
		Activation string `json:"hidden_act"`
		Positions  string `json:"position_embedding_type"`
	}{Positions: "absolute"}
	text, err := os.ReadFile(path)
	if err != nil {
		return config{}, err
	}
	if err := json.Unmarshal(text, &file); err != nil {
		return config{}, fmt.Errorf("%s: %w", path, err)
	}
	if file.Type != "bert" || file.Activation != "gelu" || file.Positions != "absolute" {
		return config{}, fmt.Errorf("%s describes a %q model with %q and %q positions, but only a bert with gelu and absolute ones is implemented",
			path, file.Type, file.Activation, file.Positions)
	}
	return file.config, nil
}

// embed pads the sentences to one length, and returns a vector for each.
func (e *embedder) embed(ctx context.Context, sentences [][]int32) ([][]float32, error) {
	const step = 16 // so that few lengths need compiling
	rows, longest := len(sentences), len(slices.MaxFunc(sentences, func(a, b []int32) int { return len(a) - len(b) }))
	tokens := max(min((longest+step-1)/step*step, e.config.Context), longest, 1)
	ids, lengths, mask := make([]int32, rows*tokens), make([]int32, rows), make([]float32, rows*tokens)
	for row, sentence := range sentences {
		lengths[row] = int32(copy(ids[row*tokens:], sentence))
		for i := range sentence {
			mask[row*tokens+i] = 1
		}
	}
	dense := func(values any, shape ...int) *tensor.Dense {
		return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(values))
	}
	outputs, err := e.Run(ctx, dense(ids, rows, tokens), dense(lengths, rows), dense(mask, rows, tokens))
	if err != nil {
		return nil, err
	}
	return slices.Collect(slices.Chunk(outputs[0].Float32s(), e.config.Width)), nil
}
