package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// mostNamed is how many layers a sentence names.
const mostNamed = 3

// warning is a sentence that begins with a layer's name.
type warning struct{ Layer, Rest string }

// ranked returns each layer's worst reading, the worst first.
func (t tensorSurvey) ranked(m int) []*reading {
	readings := slices.DeleteFunc(slices.Clone(t.worst[m]), func(r *reading) bool { return r == nil })
	sign := measures[m].sign
	slices.SortStableFunc(readings, func(a, b *reading) int { return cmp.Compare(sign*b.figure, sign*a.figure) })
	return readings
}

// warnings tell of what no sound run has: an amax far out of line, or a value that is not finite.
func (s *survey) warnings() (warnings []warning) {
	for _, t := range s.tensors {
		far := slices.DeleteFunc(t.ranked(byAmax), func(r *reading) bool { return r.figure < outOfLine })
		for _, r := range far[:min(len(far), mostNamed)] {
			warnings = append(warnings, warning{r.Layer, fmt.Sprintf(
				"has an outlier in its %s: an amax of %.3g %s, which is %s times the median layer's.", r.Tensor, r.Amax, s.when(r), times(r.figure))})
		}
		if rest := len(far) - mostNamed; rest > 0 {
			warnings[len(warnings)-1].Rest += fmt.Sprintf(" Other layers with %d times or more: %d.", outOfLine, rest)
		}
	}
	if r := s.firstNotFinite; r != nil {
		warnings = append(warnings, warning{r.Layer, fmt.Sprintf("was the first seen to meet a value that is not finite: in its %s, %s.", r.Tensor, s.when(r))})
	}
	return warnings
}

func times(ratio float64) string {
	if ratio < 1e6 {
		return fmt.Sprintf("%.0f", ratio)
	}
	return fmt.Sprintf("%.2g", ratio)
}

// rankings name each tensor's worst layers, by SNR and by the share lost.
func (s *survey) rankings() (facts []Fact) {
	for i, t := range s.tensors {
		if t.formats == nil {
			continue
		}
		facts = append(facts, Fact{
			Name:  fmt.Sprintf("%s (%s)", tensorNames[i], strings.Join(t.formats, ", ")),
			Value: s.noisiest(t.ranked(bySNR)) + "\n" + s.lossiest(t.ranked(byLost)),
		})
	}
	return facts
}

func (s *survey) noisiest(ranked []*reading) string {
	if len(ranked) == 0 {
		return "No noise was measured."
	}
	return "Noisiest: " + s.list(ranked, func(db float64) string { return fmt.Sprintf("%.1f dB", db) })
}

func (s *survey) lossiest(ranked []*reading) string {
	if len(ranked) == 0 || ranked[0].figure == 0 {
		return "No value was seen flushed or saturated."
	}
	return "Most values lost: " + s.list(ranked, func(percent float64) string {
		if percent > 0 && percent < 0.01 {
			return "under 0.01%"
		}
		return fmt.Sprintf("%.3g%%", percent)
	})
}

// list names the first few, with the median layer for scale: some layer is worst in the soundest run.
func (s *survey) list(ranked []*reading, format func(float64) string) string {
	text := fmt.Sprintf("%s, with %s %s", ranked[0].Layer, format(ranked[0].figure), s.when(ranked[0]))
	usual := format(ranked[len(ranked)/2].figure)
	var others []string
	for _, r := range ranked[1:min(len(ranked), mostNamed)] {
		if figure := format(r.figure); figure != usual {
			others = append(others, fmt.Sprintf("%s (%s)", r.Layer, figure))
		}
	}
	if others != nil {
		text += ", then " + strings.Join(others, " and ")
	}
	if len(ranked) > 1 {
		text += "; the median layer's worst is " + usual
	}
	return text + "."
}

func (s *survey) when(r *reading) string {
	if s.seeds > 1 {
		return fmt.Sprintf("at step %d of seed %d", r.Step, r.seed)
	}
	return fmt.Sprintf("at step %d", r.Step)
}
