package autograd

import (
	"cmp"
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Telemetry has a [VM] measure, on the device, what its casts do to the input, the
// weight and the gradient of every linear layer. It changes no result.
type Telemetry struct {
	// Report turns telemetry on. RunAll calls it at the end of each sampled step,
	// with the layers in forward order. It may keep the slice.
	Report func([]CastStats)
	// Every samples the first step and each multiple of this: 50 by default.
	Every int
}

const defaultSampleInterval = 50

// samples reports whether a step, counted from 1, is measured.
func (t Telemetry) samples(step int) bool {
	return t.Report != nil && (step == 1 || step%cmp.Or(t.Every, defaultSampleInterval) == 0)
}

// CastStats compares a tensor with the values that its first product multiplied,
// in a step's last micro-batch. After a Hadamard transform, it compares both as
// transformed.
type CastStats struct {
	// Step counts from 1, with the solver's skipped steps and any that it restored.
	Step  int
	Layer string
	// Tensor is "input", "weight" or "gradient", which is that of the layer's output.
	Tensor string
	Format quant.Format
	// Amax is the largest magnitude before the cast, NaN apart.
	Amax float64
	// Scale multiplied the values before they were rounded. Where each block has
	// its own, it is the least.
	Scale float64
	// Flushed is the share of the elements that were not zero and became zero.
	// Saturated is the share that lay beyond the most that their block's codes
	// hold, even if a residual keeps the rest.
	Flushed, Saturated float64
	// SNR is 10 log10(Σx² / Σerror²) in decibels: +Inf if nothing changed, and NaN
	// if the tensor holds a NaN or an Inf. One huge value raises it, however much
	// else is lost, so read Flushed beside it.
	SNR float64
}

// probes are the measurements of a sampling pass, with a row of out for each.
type probes struct {
	out    backend.Tensor
	all    []probe
	layers int
}

type probe struct {
	CastStats
	place int
}

// layerProbes measures one layer's tensors. The zero value measures nothing.
type layerProbes struct {
	*probes
	name   string
	number int
}

func (r *recorder) probeLayer() layerProbes {
	if r.probes == nil {
		return layerProbes{}
	}
	r.probes.layers++
	return layerProbes{r.probes, r.Site, r.probes.layers}
}

// measure emits the comparison of o with its cast. It leaves o as it is, so that
// the pass's own kernels are those of a step that is not sampled.
func (l layerProbes) measure(r *recorder, role weights.Role, o *operand, cast prepared) {
	if l.probes == nil {
		return
	}
	f, turned := cast.asIs, false
	if !f.Present() {
		f, turned = cast.transposed, !cast.transposed.Transposed
	}
	if !f.Present() {
		return
	}
	k := &backend.Measure{Turned: turned, Out: l.out.Slice(len(l.all), 1)}
	format := f.Spec.Format
	if cast.simulated.Present() {
		format = cast.simulated.Spec.Format
	}
	l.all = append(l.all, probe{CastStats{Layer: l.name, Tensor: role.String(), Format: format}, 3*l.number + int(role)})
	if p := o.resident; p != nil && p.Shard != nil {
		defer r.Emit(&backend.Exchange{Link: p.Shard.Link, Op: backend.Broadcast, Root: p.Shard.Home, Tensors: []backend.Tensor{k.Out}})
		if p.Away() {
			return
		}
	}
	if k.Original = o.source.X; !o.stored(o.format()) {
		k.Original = o.like()
		source := o.source
		if source.Op == backend.Normalize {
			source.Norm.Stats = backend.NewTensor(quant.FP32, source.X.Rows, 2)
		}
		r.Emit(&backend.Cast{Source: source, Dense: k.Original})
	}
	if f.Spec.Format.Bits() <= 8 {
		k.Quantized = f.Packed
	}
	f.native = false
	k.Rounded = r.widen(f, f.factorsOut(), widened{}).Packed
	r.Emit(k)
}

// read returns what the latest run measured.
func (p *probes) read(heap *backend.Heap, step int) ([]CastStats, error) {
	measured := make([]backend.Measures, len(p.all))
	if err := heap.Read(backend.Bytes(measured), p.out); err != nil {
		return nil, err
	}
	all := slices.Clone(p.all)
	for i, m := range measured {
		s := &all[i]
		s.Step, s.Amax, s.Scale = step, float64(m.Amax), 1/float64(m.Step)
		s.Flushed, s.Saturated, s.SNR = float64(m.Flushed), float64(m.Saturated), -10*math.Log10(float64(m.Noise))
	}
	slices.SortFunc(all, func(a, b probe) int { return a.place - b.place })
	stats := make([]CastStats, len(all))
	for i := range all {
		stats[i] = all[i].CastStats
	}
	return stats, nil
}
