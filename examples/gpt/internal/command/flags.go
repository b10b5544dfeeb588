package command

import (
	"cmp"
	"fmt"
	"math"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/model"
)

// ModelFlags choose a model, and where it runs.
type ModelFlags struct {
	Model string `help:"A size (${sizes}), a GPT-2, Llama or Qwen folder, or a name on the Hugging Face hub. Default: tiny on a CPU, 10m on a GPU." placeholder:"NAME"`
	TokenizerFlag
	Device string `help:"auto, cpu, cuda or cuda:N." default:"auto"`
	Seed   uint64 `help:"Seed of the weights, the batches, stochastic rounding and sampling." default:"1"`

	Layers     *int `group:"Dimensions, in place of --model's" help:"Transformer blocks." placeholder:"N"`
	Width      *int `group:"Dimensions, in place of --model's" help:"Width of the residual stream." placeholder:"N"`
	Heads      *int `group:"Dimensions, in place of --model's" help:"Attention heads, which must divide the width." placeholder:"N"`
	KVHeads    *int `group:"Dimensions, in place of --model's" help:"A Llama size's heads of keys and values, which must divide --heads." placeholder:"N" name:"kv-heads"`
	Hidden     *int `group:"Dimensions, in place of --model's" help:"Width of the MLP. Default: it grows with --width." placeholder:"N"`
	Context    *int `group:"Dimensions, in place of --model's" help:"Tokens in a row. It shortens a loaded model's rows for this run alone." placeholder:"N"`
	Vocabulary *int `group:"Dimensions, in place of --model's" help:"256 for bytes, 50257 or more for GPT-2's tokens, or any for --tokenizer or token files." placeholder:"N"`
}

// TokenizerFlag gives a model the tokenizer of another.
type TokenizerFlag struct {
	Tokenizer string `help:"A folder or a name on the hub, whose tokenizer replaces --model's." placeholder:"NAME"`
}

// DataFlag is the text of a command that reads one.
type DataFlag struct {
	Data        *string `help:"Text, JSON Lines, Parquet or token files: a file, a folder or a glob. Default: the Go standard library's source." placeholder:"PATH"`
	TokenFormat string  `help:"uint16 or uint32, for token files that have no llm.c header." placeholder:"TYPE"`
}

// StepFlags say what one step computes. A nil flag takes the model's default.
type StepFlags struct {
	ModelFlags
	Solver     string  `help:"adamw, or muon for the blocks' matrices with AdamW for the rest." default:"adamw"`
	Optimizer  string  `help:"How the solver stores its state: fp32, o1, o2 or o3." default:"fp32"`
	Dropout    float64 `help:"Share of the embeddings and of each branch's output that training zeroes." placeholder:"SHARE"`
	Batch      *int    `help:"Rows in a micro-batch, on each rank. Default: by model." placeholder:"N"`
	Accumulate int     `help:"Micro-batches in a step." default:"1"`
	Recompute  bool    `help:"Run each block forward again in the backward pass: the same results, in less memory and more time."`
	RankFlags
}

// RunFlags add what a whole run needs.
type RunFlags struct {
	StepFlags
	DataFlag
	ValData     *string  `help:"Files to validate on. Default: 2% of --data, held out." placeholder:"PATH"`
	ValRows     *int     `help:"Most rows to validate on. Default: all on a GPU, 32,768 tokens' worth on a CPU." placeholder:"N"`
	EvalEvery   int      `help:"Also validate every N steps, not only after the last." placeholder:"N"`
	Steps       *int     `help:"Steps of training. Default: by model." placeholder:"N"`
	LR          *float64 `help:"Peak learning rate. Default: by model." placeholder:"RATE" name:"lr"`
	Warmup      *int     `help:"Steps over which the rate rises. Default: by model, and at most a tenth of the steps." placeholder:"N"`
	WeightDecay *float64 `help:"Weight decay of the matrices. Default: 0.1." placeholder:"X"`
	Clip        *float64 `help:"Largest global norm of the gradients; 0 for no clipping. Default: 1." placeholder:"X"`
	Out         string   `help:"Folder for the results. Default: a new one under runs/." placeholder:"FOLDER"`
	Overwrite   bool     `help:"Replace an earlier run in --out, with its checkpoint and its model."`
	Resume      bool     `help:"Go on with what --out holds, or the latest runs/COMMAND-N. A comparison keeps its runs, and adds any new --recipes and --seeds."`
	SaveEvery   *int     `help:"Save a checkpoint every N steps. Default: every five minutes." placeholder:"N"`
}

var sizeDefaults = map[string]trainer.Settings{
	"tiny": {Batch: 16, Steps: 200, Warmup: 20, Rate: 1e-3},
	"10m":  {Batch: 64, Steps: 1800, Warmup: 100, Rate: 1e-3},
	"124m": {Batch: 32, Steps: 1800, Warmup: 100, Rate: 6e-4},
	"1.3b": {Batch: 16, Steps: 1800, Warmup: 100, Rate: 2e-4},

	"llama-tiny": {Batch: 16, Steps: 200, Warmup: 20, Rate: 1e-3},
	"llama-10m":  {Batch: 64, Steps: 1800, Warmup: 100, Rate: 1e-3},
	"llama-135m": {Batch: 32, Steps: 1800, Warmup: 100, Rate: 6e-4},
	"llama-0.5b": {Batch: 16, Steps: 1800, Warmup: 100, Rate: 3e-4},
	"llama-1.2b": {Batch: 16, Steps: 1800, Warmup: 100, Rate: 2e-4},
}

// defaultsFor returns the settings for rows of that many tokens.
func defaultsFor(source model.Source, context int) trainer.Settings {
	s := sizeDefaults[source.Name]
	if source.Folder != "" {
		// Fine-tuning takes gentler steps, of up to 4,096 tokens.
		s = trainer.Settings{Batch: min(16, max(1, 4096/context)), Steps: 200, Warmup: 20, Rate: 1e-4}
	}
	s.WeightDecay, s.Clip = 0.1, 1
	return s
}

// These keep a slip of the finger from overflowing a count.
const (
	mostRows  = 1 << 16
	mostSteps = 1 << 30
)

// settings returns the model's defaults, with the flags that were given in their place.
func (f StepFlags) settings(source model.Source, context int) (s trainer.Settings, err error) {
	s = defaultsFor(source, context)
	s.Batch, s.Accumulate, s.Seed, s.Recompute = or(f.Batch, s.Batch), f.Accumulate, f.Seed, f.Recompute
	if s.Dropout = f.Dropout; !(s.Dropout >= 0 && s.Dropout < 1) {
		return s, fmt.Errorf("--dropout is %v: give a share that is at least 0 and below 1, such as 0.1", s.Dropout)
	}
	s.Solver, err = trainer.ParseSolver(f.Solver)
	return s, cmp.Or(err, within("--batch", s.Batch, 1, mostRows), within("--accumulate", s.Accumulate, 1, mostRows))
}

// adjust does the same for the flags of a whole run.
func (f RunFlags) adjust(s *trainer.Settings) error {
	s.Steps, s.Rate = or(f.Steps, s.Steps), or(f.LR, s.Rate)
	s.Warmup = or(f.Warmup, min(s.Warmup, s.Steps/10))
	s.WeightDecay, s.Clip = or(f.WeightDecay, s.WeightDecay), or(f.Clip, s.Clip)
	if !(float32(s.Rate) > 0 && s.Rate <= math.MaxFloat32) {
		return fmt.Errorf("--lr is %v: give a rate that is finite and above 0 in float32, such as 1e-3", s.Rate)
	}
	return cmp.Or(
		within("--steps", s.Steps, 1, mostSteps), within("--warmup", s.Warmup, 0, mostSteps),
		within("--eval-every", f.EvalEvery, 0, mostSteps), within("--val-rows", or(f.ValRows, 1), 1, mostSteps),
		within("--save-every", or(f.SaveEvery, 1), 1, mostSteps),
		within("--weight-decay", s.WeightDecay, 0, 1e9), within("--clip", s.Clip, 0, 1e30),
		survivesFloat32("--weight-decay", s.WeightDecay), survivesFloat32("--clip", s.Clip),
	)
}

func survivesFloat32(flag string, value float64) error {
	if value != 0 && float32(value) == 0 {
		return fmt.Errorf("%s is %v, which is 0 in float32: give a larger number, or 0 to turn it off", flag, value)
	}
	return nil
}

func or[T any](flag *T, fallback T) T {
	if flag == nil {
		return fallback
	}
	return *flag
}

func within[T int | float64](flag string, value, least, most T) error {
	if value >= least && value <= most {
		return nil
	}
	return fmt.Errorf("%s is %v: give a number from %v to %v", flag, value, least, most)
}
