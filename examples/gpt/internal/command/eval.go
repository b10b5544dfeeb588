package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/progress"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/study"
)

// Eval measures a model's mean loss over all of a text, or over all replies.
type Eval struct {
	InferenceFlags
	DataFlag
	Batch *int `help:"Windows at a time. Default: by model." placeholder:"N"`
}

type evalResult struct {
	inferenceSubject
	Data       string       `json:"data"`
	Batch      int          `json:"batch"`
	Tokens     int          `json:"tokens"`
	Loss       float64      `json:"loss"`
	Perplexity study.Number `json:"perplexity"`
}

// Run runs the command.
func (c *Eval) Run(ctx context.Context, console *Console) (err error) {
	s, err := c.open(ctx, console, c.Batch)
	if err != nil {
		return err
	}
	defer func() { err = s.close(interrupted(err)) }()
	corpus, err := s.read(ctx, c.Data, s.dataOptions(c.DataFlag, console))
	var lists []data.Rows
	if err == nil {
		lists, err = corpus.Windows(s.context)
	}
	if err != nil {
		return fmt.Errorf("--data: %w", err)
	}
	s.fitBatch(c.Batch, lists[0])
	m, err := s.forInference(console)
	if err != nil {
		return err
	}
	result, allBatches := evalResult{inferenceSubject: s.inferenceSubject(), Data: corpus.Name, Batch: s.settings.Batch}, 0
	console.sayf("data:   %s, %d tokens", corpus.Name, corpus.Len())
	for _, rows := range lists {
		allBatches += (rows.Len() + result.Batch - 1) / result.Batch
	}
	bar := progress.New(console.Err, "eval", allBatches)
	evaluator, batches := trainer.NewEvaluator(m, result.Batch), 0
	evaluator.OnBatch = func(loss float64) {
		batches++
		bar.Step(study.Metrics{Step: batches, Loss: study.Number(loss)})
	}
	sum, targets, err := evaluator.Sum(ctx, lists...)
	result.Loss, result.Tokens = sum/float64(targets), targets
	bar.Clear()
	if err = errors.Join(err, evaluator.Close()); err != nil {
		return err
	}
	if math.IsNaN(result.Loss) || math.IsInf(result.Loss, 0) {
		return errors.New("the model met NaN or Inf: check its weights, or use a --recipe of more precision")
	}
	result.Perplexity = study.Number(math.Exp(result.Loss))
	return console.result(result, func(out io.Writer) error {
		_, err := fmt.Fprintf(out, "loss %.6f, perplexity %.3f, over %d tokens\n", result.Loss, result.Perplexity, result.Tokens)
		return err
	})
}
