package kerneltest

import (
	"fmt"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/reference"
	"github.com/octocoral-ml/octocoral/quant"
)

// attentionMode is a use of attention, at any format and width.
type attentionMode struct {
	name string
	Attention
}

// attentionModes end sequences and shift diagonals on, just before and just after
// the edges of a GPU's tiles of 64 and of the CPU's panels of 16.
var attentionModes = []attentionMode{
	{"encoder", Attention{Batch: 4, Heads: 1, KVHeads: 1, Queries: 131, Keys: 131, Lengths: []int32{131, 1, 64, 65}, Layout: Packed}},
	{"cross", Attention{Batch: 2, Heads: 2, KVHeads: 1, Queries: 70, Keys: 129, Layout: Inset}},
	{"few keys", Attention{Batch: 3, Heads: 2, KVHeads: 2, Queries: 133, Keys: 7, Lengths: []int32{7, 3, 6}, Layout: Separate}},
	{"grouped", Attention{Batch: 1, Heads: 6, KVHeads: 2, Queries: 135, Keys: 135, Causal: true, Layout: Packed}},
	{"padded", Attention{Batch: 3, Heads: 2, KVHeads: 1, Queries: 140, Keys: 140, Lengths: []int32{17, 128, 79}, Causal: true, Layout: Inset}},
	{"full cache", Attention{Batch: 2, Heads: 1, KVHeads: 1, Queries: 67, Keys: 197, Causal: true, Layout: Separate}},
	{"cache", Attention{Batch: 5, Heads: 2, KVHeads: 1, Queries: 66, Keys: 200, Lengths: []int32{67, 129, 130, 30, 200}, Causal: true, Layout: Inset}},
	{"decoding", Attention{Batch: 5, Heads: 4, KVHeads: 2, Queries: 1, Keys: 150, Lengths: []int32{1, 64, 65, 150, 97}, Causal: true, Layout: Separate}},
}

func attentionCases() (cases []Case) {
	for _, format := range activations {
		add := func(a Attention, deviation float64, short bool) {
			a.Format = format
			cases = append(cases, a.Cases(fmt.Sprintf("%v deviation=%v", a, deviation), deviation, short)...)
		}
		for _, width := range []int{8, 17, 32, 64, 128} {
			add(causalSelf(3, 2, 1, width), 1, false)
			add(causalSelf(2, 3, 5, width), 1, width == 17)
			add(causalSelf(2, 2, 64, width), 1, false)
			add(causalSelf(1, 2, 200, width), 1, width == 64)
		}
		for _, width := range []int{16, 48, 80, 96, 112} { // each is narrower than a GPU's tile
			if format == quant.BF16 {
				add(causalSelf(2, 3, 333, width), 1, false)
				add(causalSelf(2, 2, 70, width), 1, width == 16 || width == 80)
			}
		}
		add(causalSelf(2, 1, 256, 64), 1, false)
		add(causalSelf(2, 2, 70, 32), 6, false) // scores whose exponentials overflow
	}
	for _, mode := range attentionModes {
		cases = append(cases, mode.cases()...)
	}
	unaligned := Attention{
		Format: quant.BF16, Batch: 3, Heads: 2, KVHeads: 1, Queries: 9, Keys: 70, Width: 64, Lengths: []int32{40, 70, 9}, Causal: true, Layout: Unaligned,
	}
	wild := unaligned
	wild.Lengths, wild.Layout = []int32{0, 1 << 30, -70}, Inset
	return slices.Concat(cases, unaligned.Cases("unaligned", 1, false), wild.Cases("lengths out of range", 1, false))
}

// cases runs the mode at the width of each of a GPU's tiles, at one between them, and at one that fits no vector.
func (m attentionMode) cases() (cases []Case) {
	for _, width := range []int{17, 32, 64, 80, 128} {
		a := m.Attention
		if a.Format, a.Width = quant.BF16, width; width == 17 {
			a.Format = quant.FP32
		}
		name := fmt.Sprint(m.name, "/", a)
		short := m.name == "encoder" && width == 32 || m.name == "cache" && width == 64
		cases = append(cases, a.Cases(name, 1, short)...)
		if m.name == "encoder" || m.name == "cache" {
			cases = append(cases,
				Case{Name: "Attention/hidden garbage/" + name, Build: a.hiddenGarbage},
				Case{Name: "Attention/NaN sequence/" + name, Build: a.nanSequence})
		}
	}
	return cases
}

// Cases checks each pass on normal values of that deviation.
func (a Attention) Cases(name string, deviation float64, short bool) []Case {
	unit := attentionUnit(a.Format, deviation)
	return []Case{{"Attention/" + name, short, func(s *Setup) {
		k := a.Forward(s, Normal(deviation))
		runForward(s, &k, unit)
	}}, {"AttentionBackward/" + name, short, func(s *Setup) {
		k := a.Backward(s, a.Forward(s, Normal(deviation)), Normal(1))
		s.Given(&k.Forward)
		runBackward(s, k, unit)
	}}}
}

// hiddenGarbage fills the hidden keys and values with numbers whose products overflow.
func (a Attention) hiddenGarbage(s *Setup) {
	a.repeatAfter(s, func(k *backend.AttentionBackward) {
		for sequence, length := range a.Lengths {
			for _, c := range []backend.Columns{k.Forward.K, k.Forward.V} {
				fillRows(c, sequence*a.Keys+int(length), (sequence+1)*a.Keys, 3e38, -3e38, 1e30)
			}
		}
	})
}

// nanSequence makes all of the second sequence NaN. Only its own results may follow.
func (a Attention) nanSequence(s *Setup) {
	a.repeatAfter(s, func(k *backend.AttentionBackward) {
		f := &k.Forward
		for _, c := range []backend.Columns{f.Q, backend.Whole(f.Out), backend.Whole(k.DOut), k.DQ} {
			fillRows(c, a.Queries, 2*a.Queries, nan)
		}
		for _, c := range []backend.Columns{f.K, f.V, k.DK, k.DV} {
			fillRows(c, a.Keys, a.Keys+f.Length(1), nan)
		}
		fillRows(backend.Whole(f.LogSumExp), a.Heads, 2*a.Heads, nan)
	})
}

// repeatAfter runs both passes, changes their tensors, and runs both again. That must
// leave every bit as change left it.
func (a Attention) repeatAfter(s *Setup, change func(*backend.AttentionBackward)) {
	k, unit := a.Backward(s, a.Forward(s, Normal(1)), Normal(1)), attentionUnit(a.Format, 1)
	runForward(s, &k.Forward, unit)
	runBackward(s, k, unit)
	s.Prepare(func() { change(k) })
	s.Run(&k.Forward, k).Like()
}

// fillRows repeats values along c's rows from first to before end.
func fillRows(c backend.Columns, first, end int, values ...float32) {
	row := make([]float32, c.Count)
	Cycle(values...)(nil, row, c.Count)
	for i := first; i < end; i++ {
		must(backend.WriteFloats(reference.Engine{}, c.Row(i), row))
	}
}
