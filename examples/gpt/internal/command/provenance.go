package command

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/octocoral-ml/octocoral/examples/gpt/internal/report"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
)

// facts says what ran where, with the defaults that the command line leaves out.
func (s *study) facts() (facts []report.Fact) {
	add := func(name, format string, args ...any) {
		facts = append(facts, report.Fact{Name: name, Value: fmt.Sprintf(format, args...)})
	}
	c, t := s.source.Config, s.settings
	add("Device", "%s (%s)", s.device.Name(), s.device.Model())
	if s.group.Transport() != "" {
		add("Ranks", "%d, over %s; telemetry and memory are those of rank 0", s.group.Size(), s.group.Transport())
	}
	add("Host", "%s/%s, %d threads", runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
	add("Build", "%s", describeBuild())
	add("Model", "%s: %.2fM parameters; layers %d, width %d, heads %d, context %d, vocabulary %d",
		s.source.Name, float64(c.Parameters())/1e6, c.Layers, c.Width, c.Heads, s.context, c.Vocabulary)
	add("Data", "%s", s.describeData())
	if s.validation != nil {
		add("Validation data", "%s", s.validation.Name)
	}
	add("Training", "steps %d, batch %d, accumulate %d, peak rate %g, warm-up %d, weight decay %g, clip %g",
		t.Steps, t.Batch, t.Accumulate, t.Rate, t.Warmup, t.WeightDecay, t.Clip)
	if t.Solver != trainer.AdamW || t.Dropout != 0 {
		add("Solver", "%s, with a dropout of %g", t.Solver, t.Dropout)
	}
	for _, plan := range s.plans {
		add("GEMMs of "+plan.String(), "%s", describeGEMMs(s.device, plan, c, t.Steps))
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
