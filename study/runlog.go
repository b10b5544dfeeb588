package study

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/study/internal/folder"
	"github.com/octocoral-ml/octocoral/study/internal/report"
)

// progress is all that a run's result needs of its earlier processes.
type progress struct {
	History      []Metrics `json:"history"`
	Casts        []Cast    `json:"casts"`
	FirstValLoss Number    `json:"first_val_loss"`
	Milliseconds []float64 `json:"milliseconds"`
	PeakGiB      Number    `json:"peak_gib"`
	SentBytes    int64     `json:"sent_bytes"`
}

// runLog sends each step to the run's result, the metrics and TensorBoard.
type runLog struct {
	*session
	result       Run
	milliseconds []float64
	sent         int64 // by the group, when that was last added to the result
	// begin readies the folder, and leaves the run's history at the end of the metrics. It waits
	// for the first step, so a run that cannot start costs nothing.
	begin  func(Run) error
	events *folder.Events // nil until then
}

func (s *session) newLog(recipe string, seed uint64, begin func(Run) error) *runLog {
	log := &runLog{session: s, result: report.NewRun(recipe, seed), begin: begin}
	log.result.PeakGiB = 0
	return log
}

// describe notes what is about to run where.
func (l *runLog) describe(job Job, t Trainer) {
	r := &l.result
	r.Optimizer, r.Solver, r.Rate = t.Optimizer, t.Solver, t.Rate
	r.DeviceModel, r.Emulated, l.sent = job.Device.Model(), l.emulates(job), l.Group.Sent()
	r.GEMMs = cmp.Or(t.GEMMs, map[bool]string{false: "all native", true: "emulated, in whole or in part"}[r.Emulated])
}

func (l *runLog) say(format string, args ...any) {
	l.notify("%s, seed %d  %s", l.result.Recipe, l.result.Seed, fmt.Sprintf(format, args...))
}

func (l *runLog) open() (err error) {
	if l.folder == nil || l.events != nil {
		return nil
	}
	if err = l.begin(l.result); err == nil {
		l.events, err = l.folder.OpenEvents(l.result)
	}
	return err
}

func (l *runLog) close() error {
	if l.events == nil {
		return nil
	}
	return l.events.Close()
}

func (l *runLog) record(step Step, took time.Duration, valLoss *Number) error {
	err := l.open()
	line := Metrics{
		Step: l.result.Steps + 1, Loss: report.NumberOf(step.Loss), Rate: report.NumberOf(step.Rate), GradNorm: report.NumberOf(step.GradNorm), ValLoss: valLoss,
	}
	if math.IsNaN(float64(line.Loss)) {
		l.say("warning: step %d met a NaN or an Inf, and was skipped", line.Step)
	} else {
		l.milliseconds = append(l.milliseconds, float64(took)/float64(time.Millisecond))
	}
	report.AddStep(&l.result, line)
	if line = l.result.History[line.Step-1]; l.events != nil {
		err = cmp.Or(l.folder.Record(line), l.events.Add(l.result))
	}
	if l.OnStep != nil {
		l.OnStep(line)
	}
	return err
}

// replay makes the log, and the folder, hold an earlier process's steps and no others.
func (l *runLog) replay(from progress) error {
	r := &l.result
	for _, line := range from.History {
		report.AddStep(r, line)
	}
	r.Casts, r.FirstValLoss, r.PeakGiB, r.SentBytes = slices.Clip(from.Casts), from.FirstValLoss, from.PeakGiB, from.SentBytes
	l.milliseconds = from.Milliseconds
	return l.open()
}

func (l *runLog) addCasts(stats []autograd.CastStats) {
	for _, s := range stats {
		l.result.Casts = append(l.result.Casts, report.Settled(Cast{
			Step: s.Step, Layer: s.Layer, Tensor: s.Tensor, Format: s.Format.String(), Amax: Number(s.Amax), Scale: Number(s.Scale),
			Flushed: Number(s.Flushed), Saturated: Number(s.Saturated), SNR: Number(s.SNR), NotFinite: math.IsNaN(s.SNR) || math.IsInf(s.SNR, -1),
		}))
	}
}

// measure brings the result's time, memory and traffic up to date.
func (l *runLog) measure(device *autograd.Device) {
	r, sent := &l.result, l.Group.Sent()
	r.MsPerStep, r.PeakGiB = report.Median(l.milliseconds), max(r.PeakGiB, Number(device.Memory().Peak)/(1<<30))
	r.SentBytes, l.sent = r.SentBytes+sent-l.sent, sent
}

func (l *runLog) progress() progress {
	r := l.result
	return progress{History: r.History, Casts: r.Casts, FirstValLoss: r.FirstValLoss, Milliseconds: l.milliseconds, PeakGiB: r.PeakGiB, SentBytes: r.SentBytes}
}
