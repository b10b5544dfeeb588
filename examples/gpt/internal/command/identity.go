package command

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/quant"
)

// stepIdentity lists all that decides the bits of a step, but for the device and the text.
func (s *setup) stepIdentity(settings trainer.Settings) []resume.Setting {
	all := []resume.Setting{setting("model", "a size")}
	c := s.source.Config
	switch c.Context = s.context; {
	case c.Architecture == model.GPT2 && s.pretrained():
		all[0].Value = fmt.Sprintf("a folder with layer_norm_epsilon %v", c.Epsilon)
	case s.pretrained():
		all[0].Value = fmt.Sprintf("a %s folder with rms_norm_eps %v and the rotation %v", c.Architecture, c.Epsilon, c.Rope)
	case c.Architecture != model.GPT2:
		all[0].Value = fmt.Sprintf("a %s size", c.Architecture)
	}
	for _, side := range (ModelFlags{}).sides(&c) {
		all = append(all, optional(side.flag, *side.size, 0))
	}
	return append(all, optional("solver", settings.Solver, trainer.AdamW), optional("dropout", settings.Dropout, 0),
		setting("recipe", settings.Plan.ID()), setting("optimizer", settings.Level), setting("seed", settings.Seed), setting("steps", settings.Steps),
		setting("batch", settings.Batch), setting("accumulate", settings.Accumulate), setting("lr", settings.Rate),
		setting("warmup", settings.Warmup), setting("weight-decay", settings.WeightDecay), setting("clip", settings.Clip))
}

// identity adds the text and the first weights. The other flags may change when a run
// is resumed, and its files may move.
func (s *experiment) identity(settings trainer.Settings) []resume.Setting {
	return append(s.stepIdentity(settings), setting("data", s.corpus.Fingerprint), s.validationSetting(), setting(resume.Weights, s.weights))
}

func (s *experiment) validationSetting() resume.Setting {
	if s.validation == nil {
		return setting("val-data", "none")
	}
	return setting("val-data", s.validation.Fingerprint)
}

// firstWeights returns their checksum, for a loaded model. A run that goes on keeps the
// one that it has, if it has none, or if --model is by now the run's own.
func (s *experiment) firstWeights(out string, from *resume.Checkpoint) (string, error) {
	if from != nil && (from.BeganInVersion1 || s.modelIsIn(out)) {
		return from.Setting(resume.Weights), nil
	}
	return s.source.Checksum()
}

// start has the ranks agree on a run, and on when they will wait for each other.
func (s *experiment) start(settings trainer.Settings, flags RunFlags, more ...resume.Setting) error {
	return s.setup.start(slices.Concat(s.identity(settings), more,
		[]resume.Setting{setting("eval-every", flags.EvalEvery), setting("val-rows", s.heldOut.Len()), setting("recompute", settings.Recompute)},
		[]resume.Setting{setting("resume", flags.Resume), setting("save-every", or(flags.SaveEvery, 0))}))
}

// keepsOwnHistories reports whether each rank has amax histories of its own at a step.
func (s *experiment) keepsOwnHistories(settings trainer.Settings, step int) bool {
	own := func(r quant.Recipe) bool {
		// The operands that are X or G. W is the same on every rank.
		operands := []quant.Operand{r.Forward.A, r.InputGrad.A, r.WeightGrad.A, r.WeightGrad.B}
		return !r.ReduceAmax && slices.ContainsFunc(operands, func(o quant.Operand) bool { return o.Spec.History.Length > 0 })
	}
	head := settings.Plan.Head(s.source.Config.Vocabulary, step, settings.Steps)
	return s.group.Size() > 1 && (head != nil && own(*head) || slices.ContainsFunc(s.source.Config.Linears(), func(layer string) bool {
		return own(settings.Plan.For(layer, step, settings.Steps))
	}))
}

// adoptBatch keeps the rows of each step those of a checkpoint that another number
// of ranks began. Given the flags that those had, it deals the rows anew. It returns
// the settings as that run's flags gave them.
func (s *experiment) adoptBatch(from *resume.Checkpoint, settings *trainer.Settings) (first trainer.Settings, err error) {
	first, size := *settings, s.group.Size()
	batch, _ := strconv.ParseUint(from.Setting("batch"), 10, 17)
	accumulate, _ := strconv.ParseUint(from.Setting("accumulate"), 10, 17)
	if from.Ranks == size || batch*accumulate == 0 {
		return first, nil // Check refuses what differs
	}
	first.Batch, first.Accumulate = int(batch), int(accumulate)
	rows := first.Batch * first.Accumulate * from.Ranks
	switch {
	case settings.Batch*settings.Accumulate*size == rows:
	case rows%size != 0:
		return first, fmt.Errorf("%s takes %d rows a step, which %d ranks cannot share evenly: start a number that divides it", from.Path, rows, size)
	case settings.Batch != first.Batch || settings.Accumulate != first.Accumulate:
		return first, fmt.Errorf("%s takes %d rows a step: repeat --batch %d --accumulate %d, or give two whose product is %d",
			from.Path, rows, first.Batch, first.Accumulate, rows/size)
	default:
		for rows/size%settings.Batch != 0 {
			settings.Batch--
		}
		settings.Accumulate = rows / size / settings.Batch
	}
	s.settings.Batch, s.settings.Accumulate = settings.Batch, settings.Accumulate
	s.notify("the number of ranks was %d when the run began, and is now %d: a step keeps its %d rows, but sums and scales may differ from those of an unbroken run", from.Ranks, size, rows)
	return first, nil
}
