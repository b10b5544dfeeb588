package report

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const (
	redrawEvery = 100 * time.Millisecond
	// A log gets a line at each tenth of a run, and at least this often.
	lineEvery = 30 * time.Second
)

// Progress shows how far a run is: as a bar on a terminal, and else as a few lines.
// The bar's own errors are ignored, as no run should end for want of a display.
type Progress struct {
	out          io.Writer
	label        string
	steps        int
	bar          *progressbar.ProgressBar // nil where out is not a terminal
	start, shown time.Time
}

// NewProgress starts the display of a run of that many steps.
func NewProgress(out io.Writer, label string, steps int) *Progress {
	p := &Progress{out: out, label: label, steps: steps, start: time.Now(), shown: time.Now()}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.bar = progressbar.NewOptions(steps,
			progressbar.OptionSetWriter(out), progressbar.OptionSetDescription(label), progressbar.OptionSetWidth(20),
			progressbar.OptionShowCount(), progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())
	}
	return p
}

// Step notes a step. Most calls only read the clock.
func (p *Progress) Step(line Metrics) {
	waited := time.Since(p.shown)
	if p.bar != nil && waited >= redrawEvery {
		p.bar.Describe(p.label + "  loss " + line.Loss.text("%.4f"))
		_ = p.bar.Set(line.Step)
		p.shown = time.Now()
	}
	due := p.bar == nil && (waited >= lineEvery || line.Step*10/p.steps != (line.Step-1)*10/p.steps)
	if !due && line.ValLoss == nil {
		return
	}
	text := fmt.Sprintf("step %d/%d  %.1fs  loss %s", line.Step, p.steps, time.Since(p.start).Seconds(), line.Loss.text("%.4f"))
	if line.ValLoss != nil {
		text += "  validation " + line.ValLoss.text("%.4f")
	}
	p.Say(text)
}

// Say prints a line that stays, above the bar.
func (p *Progress) Say(text string) {
	p.Clear()
	fmt.Fprintf(p.out, "%s  %s\n", p.label, text)
	p.shown = time.Now()
}

// Clear takes the bar off the screen, until the next step.
func (p *Progress) Clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
