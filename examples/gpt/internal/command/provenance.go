package command

import (
	"fmt"
	"path/filepath"
	"runtime"
	"runtime/debug"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/model"
	"github.com/octocoral-ml/octocoral/study"
)

// title gives the dimensions that the model really has, as flags may have replaced a size's.
func (s *experiment) title() string {
	c := s.source.Config
	name := filepath.Base(s.source.Name)
	if !s.pretrained() {
		name = map[model.Architecture]string{model.GPT2: "GPT-2", model.Llama: "Llama"}[c.Architecture]
	}
	return fmt.Sprintf("%s of %.2fM parameters (%s) on %s", name, float64(c.Parameters())/1e6, s.dimensions(), filepath.Base(s.corpus.Name))
}

func (s *experiment) dimensions() string {
	c := s.source.Config
	return fmt.Sprintf("layers %d, width %d, heads %d, context %d, vocabulary %d", c.Layers, c.Width, c.Heads, s.context, c.Vocabulary)
}

func (s *experiment) describeData() string {
	return fmt.Sprintf("%s, %d tokens with a unigram entropy of %.4f nats; %d rows to train on, %d to validate on",
		s.corpus.Name, s.corpus.Len(), s.corpus.UnigramEntropy, s.training.Len(), s.heldOut.Len())
}

// facts says what ran where, with the defaults that the command line leaves out.
func (s *experiment) facts() (facts []study.Fact) {
	add := func(name, format string, args ...any) {
		facts = append(facts, study.Fact{Name: name, Value: fmt.Sprintf(format, args...)})
	}
	c, t := s.source.Config, s.settings
	add("Device", "%s (%s)", s.device.Name(), s.device.Model())
	if s.group.Transport() != "" {
		add("Ranks", "%d, over %s; telemetry and memory are those of rank 0", s.group.Size(), s.group.Transport())
	}
	add("Host", "%s/%s, %d threads", runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
	add("Build", "%s", describeBuild())
	add("Model", "%s: %.2fM parameters; %s", s.source.Name, float64(c.Parameters())/1e6, s.dimensions())
	add("Data", "%s", s.describeData())
	if s.validation != nil {
		add("Validation data", "%s", s.validation.Name)
	}
	add("Training", "steps %d, batch %d, accumulate %d, peak rate %g, warm-up %d, weight decay %g, clip %g",
		t.Steps, t.Batch, t.Accumulate, t.Rate, t.Warmup, t.WeightDecay, t.Clip)
	if t.Solver != trainer.AdamW || t.Dropout != 0 {
		add("Solver", "%s, with a dropout of %g", t.Solver, t.Dropout)
	}
	for _, notice := range s.notices {
		add("Notice", "%s", notice)
	}
	return facts
}

// describeBuild has the commit too, where go build recorded it.
func describeBuild() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return fmt.Sprintf("Octocoral %s, %s", info.Main.Version, runtime.Version())
	}
	return runtime.Version()
}
