package command

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/octocoral-ml/octocoral/dist"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/data"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/study"
)

// Bench times whole training steps on random tokens.
type Bench struct {
	RecipeFlag
	StepFlags
	Steps  int    `help:"Steps to time." default:"20"`
	Warmup int    `help:"Steps to run before the timed ones." default:"4"`
	Out    string `group:"Under a launcher" help:"Folder in which ranks that mpirun did not start find each other." placeholder:"FOLDER"`
}

type benchResult struct {
	subject
	Recipe      string       `json:"recipe"`
	Optimizer   string       `json:"optimizer"`
	Steps       int          `json:"steps"`
	MsPerStep   study.Number `json:"ms_per_step"`
	TokensPerS  study.Number `json:"tokens_per_s"`
	PeakGiB     study.Number `json:"peak_gib"`
	SentPerStep int64        `json:"sent_bytes_per_step"`
	// Utilisation is a share of the peak BF16 rate: null for an unknown device.
	Utilisation study.Number `json:"utilisation"`
	// FirstStepS runs from the program's start to the end of its first step.
	FirstStepS float64      `json:"first_step_s"`
	Loss       float64      `json:"loss"`
	Ledger     []ledgerLine `json:"ledger"`
}

// Run runs the command.
func (c *Bench) Run(ctx context.Context, console *Console) (err error) {
	if err := cmp.Or(within("--steps", c.Steps, 1, mostSteps/2), within("--warmup", c.Warmup, 0, mostSteps/2)); err != nil {
		return err
	}
	s, err := newSetup(ctx, console, c.StepFlags, c.Out, []string{c.Recipe})
	if err != nil {
		return err
	}
	defer func() { err = s.close(err) }()
	if err := s.checkTrainingMemory(); err != nil {
		return err
	}
	// Random tokens teach nothing, so a small rate keeps the values in their usual range.
	s.settings.Steps, s.settings.Warmup, s.settings.Rate = c.Warmup+c.Steps, 0, 1e-4
	settings, err := s.settingsFor(s.plans[0])
	if err != nil {
		return err
	}
	if err := s.start(s.stepIdentity(settings)); err != nil {
		return err
	}
	s.announce(console, s.context)
	m, err := s.source.Build(model.BuildOptions{Device: s.device, Seed: settings.Seed})
	if err != nil {
		return err
	}
	const rows = 1024
	tokens := data.Random(rows*(s.context+1), m.Config().Vocabulary, settings.Seed)
	t, err := trainer.New(m, data.Cut(tokens, s.context), settings)
	if err != nil {
		return err
	}
	defer func() { err = s.closeTrainer(t, err) }()
	result := benchResult{subject: s.subject(), Recipe: settings.Plan.String(), Optimizer: settings.Level.String(), Steps: c.Steps}
	result.Solver = string(settings.Solver)
	if err := c.measure(ctx, s.group, t, console.Started, &result); err != nil {
		return err
	}
	memory := s.device.Memory()
	result.Utilisation = utilisation(m.Config(), s.context, result.TokensPerS/study.Number(result.Ranks), s.device.Model())
	result.PeakGiB, result.Ledger = study.Number(gib(memory.Peak)), ledgerOf(memory, result.Parameters)
	return console.result(result, result.write)
}

func (c *Bench) measure(ctx context.Context, group *dist.Group, t *trainer.Trainer, started time.Time, result *benchResult) error {
	var times []time.Duration
	sent := group.Sent()
	for i := range c.Warmup + c.Steps {
		if err := group.Check(ctx.Err()); err != nil {
			return interrupted(err)
		}
		step, err := t.Step()
		if err != nil {
			return err
		}
		if step.Skipped() {
			return fmt.Errorf("step %d met a NaN or an Inf and skipped its update, so its time would mislead: try another --recipe or --model", step.Number)
		}
		if i == 0 {
			result.FirstStepS = time.Since(started).Seconds()
		}
		times, result.Loss = append(times, step.Took), step.Loss
	}
	result.MsPerStep = study.Number(trainer.MedianMs(times[c.Warmup:]))
	result.TokensPerS = study.Number(result.Ranks*result.Batch*result.Accumulate*result.Context) * 1000 / result.MsPerStep
	result.SentPerStep = (group.Sent() - sent) / int64(len(times))
	return nil
}

func (r benchResult) write(out io.Writer) error {
	fmt.Fprintf(out, "%s under %s with the %s optimizer, on %s\n", r.Model, r.Recipe, r.Optimizer, r.DeviceModel)
	fmt.Fprintf(out, "%.2f ms a step (median of %d), %.0f tokens/s, peak %.3f GiB\n", r.MsPerStep, r.Steps, r.TokensPerS, r.PeakGiB)
	if r.Ranks > 1 {
		fmt.Fprintf(out, "%d ranks over %s, each sending %d bytes a step\n", r.Ranks, r.Transport, r.SentPerStep)
	}
	fmt.Fprintf(out, "utilisation: %s\n", describeUtilisation(r.Utilisation))
	fmt.Fprintf(out, "%.2f s from the start to the end of the first step\n\n", r.FirstStepS)
	return writeLedger(out, r.Ledger)
}
