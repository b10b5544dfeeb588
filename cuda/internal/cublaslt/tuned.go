package cublaslt

import (
	_ "embed"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"
)

// mostCandidates is how many algorithms the heuristic is asked for.
const mostCandidates = 16

//go:embed tuned.txt
var tunedText string

// tuned maps a Handle's key to a place among the heuristic's candidates.
var tuned = sync.OnceValue(func() map[string]int { return parseTuned(tunedText) })

func parseTuned(text string) map[string]int {
	table := map[string]int{}
	for line := range strings.Lines(text) {
		if fields := strings.Split(line, "\t"); len(fields) == 3 {
			table[fields[0]], _ = strconv.Atoi(fields[1]) // a bad number means the first
		}
	}
	return table
}

func (h *Handle) key(p Problem) string {
	factor := func(f Factor) string {
		return fmt.Sprintf("%v,transposed=%t,scaling=%d", f.Format, f.Transposed, f.Scaling)
	}
	key := fmt.Sprintf("sm_%d %v %dx%dx%d %s %s %v bias=%t addend=%t scalars=%t fast=%t", h.arch, h.library.Version,
		p.M, p.N, p.K, factor(p.A), factor(p.B), p.Out, p.Bias, p.Addend, p.DeviceScalars, p.FastAccumulation)
	if p.Batch > 1 {
		key += fmt.Sprint(" batch=", p.Batch)
	}
	return key
}

// Tune times every candidate, and returns a line for tuned.txt, or "" if the preferred
// one is about as good as any.
func (p *Product) Tune(measure func(run func(stream uintptr) error) (time.Duration, error)) (string, error) {
	const rounds, clearGain = 3, 0.97
	candidates, preferred, err := p.handle.candidates(p.Problem)
	if err != nil {
		return "", err
	}
	// Taking turns shares out the drift of the clocks as the card warms.
	totals, best := make([]time.Duration, len(candidates)), 0
	for range rounds {
		for i := range candidates {
			trial := *p
			trial.algorithm = &candidates[i]
			took, err := measure(trial.Run)
			if err != nil {
				return "", err
			}
			totals[i] += took
		}
	}
	for i, total := range totals {
		if total < totals[best] {
			best = i
		}
	}
	if float64(totals[best]) > clearGain*float64(totals[preferred]) {
		return "", nil
	}
	microseconds := func(i int) float64 { return totals[i].Seconds() * 1e6 / rounds }
	return fmt.Sprintf("%s\t%d\t%.1f against %.1f µs", p.handle.key(p.Problem), best, microseconds(best), microseconds(preferred)), nil
}
