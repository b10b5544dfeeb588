package data

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progress shows how much of some files has been read: as a bar on a terminal, and else
// as a line now and then. A nil one shows nothing.
type progress struct {
	out   io.Writer
	total int64
	bar   *progressbar.ProgressBar // nil where out is not a terminal
	every time.Duration
	shown time.Time
}

func say(out io.Writer, format string, args ...any) {
	if out != nil {
		fmt.Fprintf(out, format+"\n", args...)
	}
}

func newProgress(out io.Writer, total int64, title string) *progress {
	say(out, "%s", title)
	p := &progress{out: out, total: total, every: 10 * time.Second, shown: time.Now()}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.every = 100 * time.Millisecond
		p.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(out), progressbar.OptionSetDescription("tokenizing"),
			progressbar.OptionSetWidth(20), progressbar.OptionShowBytes(true), progressbar.OptionShowCount(), progressbar.OptionClearOnFinish())
	}
	return p
}

// set ignores the bar's own errors, as no run should end for want of a display.
func (p *progress) set(done int64) {
	if p == nil || time.Since(p.shown) < p.every {
		return
	}
	if p.shown = time.Now(); p.bar != nil {
		_ = p.bar.Set64(done)
	} else {
		say(p.out, "tokenizing  %d of %d MB", done/1e6, p.total/1e6)
	}
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
