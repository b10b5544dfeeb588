// Package progress shows how far a run is: as a bar on a terminal, and else as a few lines.
package progress

import (
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/octocoral-ml/octocoral/study"
)

const (
	redrawEvery = 100 * time.Millisecond
	// A log gets a line at each tenth of a run, and at least this often.
	lineEvery = 30 * time.Second
)

// Bar is one run's display. Its own errors are ignored, as no run should end for want of one.
type Bar struct {
	out          io.Writer
	label        string
	steps        int
	bar          *progressbar.ProgressBar // nil where out is not a terminal
	start, shown time.Time
}

// New starts the display of a run of that many steps.
func New(out io.Writer, label string, steps int) *Bar {
	p := &Bar{out: out, label: label, steps: steps, start: time.Now(), shown: time.Now()}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.bar = progressbar.NewOptions(steps,
			progressbar.OptionSetWriter(out), progressbar.OptionSetDescription(label), progressbar.OptionSetWidth(20),
			progressbar.OptionShowCount(), progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())
	}
	return p
}

// Step notes a step. Most calls only read the clock.
func (p *Bar) Step(line study.Metrics) {
	waited := time.Since(p.shown)
	if p.bar != nil && waited >= redrawEvery {
		p.bar.Describe(p.label + "  loss " + figure(line.Loss))
		_ = p.bar.Set(line.Step)
		p.shown = time.Now()
	}
	due := p.bar == nil && (waited >= lineEvery || line.Step*10/p.steps != (line.Step-1)*10/p.steps)
	if !due && line.ValLoss == nil {
		return
	}
	text := fmt.Sprintf("step %d/%d  %.1fs  loss %s", line.Step, p.steps, time.Since(p.start).Seconds(), figure(line.Loss))
	if line.ValLoss != nil {
		text += "  validation " + figure(*line.ValLoss)
	}
	p.Clear()
	fmt.Fprintf(p.out, "%s  %s\n", p.label, text)
	p.shown = time.Now()
}

// Clear takes the bar off the screen, until the next step. p may be nil.
func (p *Bar) Clear() {
	if p != nil && p.bar != nil {
		_ = p.bar.Clear()
	}
}

func figure(loss study.Number) string {
	if math.IsNaN(float64(loss)) {
		return "-"
	}
	return fmt.Sprintf("%.4f", loss)
}
