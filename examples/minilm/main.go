// Minilm turns sentences into vectors with a BERT encoder such as
// sentence-transformers/all-MiniLM-L6-v2. Read model.go first: it is the whole model.
//
// It reads a JSON array of token ids for each sentence, and writes an array for each, one to a line.
//
//	echo '[101, 7592, 2088, 102]' | go run ./examples/minilm FOLDER --recipe fp8-rowwise
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/alecthomas/kong"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/examples/internal/cli"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/recipe"
)

type command struct {
	Folder string `arg:"" help:"A folder with config.json and model.safetensors."`
	Recipe string `default:"fp32" help:"The precision of the products, such as bf16 or fp8-rowwise."`
	Device string `default:"auto" help:"auto, cpu, cuda or cuda:N."`
	Batch  int    `default:"64" help:"Sentences to embed at once."`
	Bench  bool   `help:"Embed the first batch over and over, and print the sentences a second."`
}

func main() {
	var c command
	parsed := kong.Parse(&c, append(cli.StrictValues(), kong.Name("minilm"), kong.Description("Embed the token ids on standard input."))...)
	parsed.FatalIfErrorf(c.run(context.Background(), os.Stdin, os.Stdout))
}

func (c command) run(ctx context.Context, in io.Reader, out io.Writer) (err error) {
	if c.Batch < 1 {
		return fmt.Errorf("--batch is %d, but must be at least 1", c.Batch)
	}
	precision, err := recipe.Named(c.Recipe)
	if err != nil {
		return err
	}
	device, err := autograd.Open(c.Device)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, device.Close()) }()
	model, err := load(c.Folder, nn.Options{Device: device, Recipe: precision})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, model.Close()) }()

	decoder, encoder := json.NewDecoder(transform.NewReader(in, unicode.BOMOverride(transform.Nop))), json.NewEncoder(out)
	for done := 0; ; done += c.Batch {
		batch, err := model.config.read(decoder, done, c.Batch)
		if err != nil || len(batch) == 0 {
			return err
		} else if c.Bench {
			return bench(ctx, model, batch, out)
		}
		vectors, err := model.embed(ctx, batch)
		for i := 0; i < len(vectors) && err == nil; i++ {
			err = encoder.Encode(vectors[i])
		}
		if err != nil {
			return err
		}
	}
}

// read returns up to count more sentences, after the ones that are done.
func (c config) read(decoder *json.Decoder, done, count int) (batch [][]int32, err error) {
	for len(batch) < count {
		var ids []int32
		switch err = decoder.Decode(&ids); {
		case errors.Is(err, io.EOF):
			return batch, nil
		case err != nil:
		case len(ids) < 1 || len(ids) > c.Context:
			err = fmt.Errorf("it has %d tokens, but must have from 1 to %d", len(ids), c.Context)
		case slices.Min(ids) < 0 || int(slices.Max(ids)) >= c.Vocabulary:
			err = fmt.Errorf("its ids run from %d to %d, but the vocabulary has %d", slices.Min(ids), slices.Max(ids), c.Vocabulary)
		}
		if err != nil {
			return nil, fmt.Errorf("sentence %d, which must be a JSON array of token ids: %w", done+len(batch)+1, err)
		}
		batch = append(batch, ids)
	}
	return batch, nil
}

// bench prints the best rate of two seconds' turns. The first of them compiles.
func bench(ctx context.Context, model *embedder, batch [][]int32, out io.Writer) error {
	var best float64
	for turn, first := 0, time.Now(); turn < 5 || time.Since(first) < 2*time.Second; turn++ {
		start := time.Now()
		if _, err := model.embed(ctx, batch); err != nil {
			return err
		}
		if best = max(best, float64(len(batch))/time.Since(start).Seconds()); turn == 0 {
			first = time.Now()
		}
	}
	_, err := fmt.Fprintf(out, "%.1f\n", best)
	return err
}
