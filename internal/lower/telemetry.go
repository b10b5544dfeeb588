package lower

import (
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// Probes are the measurements of a pass that samples telemetry, with a row of out for each.
type Probes struct {
	out    backend.Tensor
	all    []Probe
	layers int
}

// NewProbes returns room to measure a graph's linear layers.
func NewProbes(scope *program.Scope, g *Graph) *Probes {
	count := 1
	for _, n := range g.Nodes {
		if _, linear := n.Layer.Op.(Linear); linear {
			count += 3
		}
	}
	return &Probes{out: scope.Place(backend.NewTensor(quant.FP32, count, backend.MeasuresLength), backend.ForActivations)}
}

// Probe is what a cast did to one of a layer's tensors.
type Probe struct {
	backend.Measures
	Layer  string
	Role   weights.Role
	Format quant.Format
	place  int
}

// layerProbes measures one layer's tensors. The zero value measures nothing.
type layerProbes struct {
	*Probes
	name   string
	number int
}

func (r *Recorder) probeLayer() layerProbes {
	if r.Probes == nil {
		return layerProbes{}
	}
	r.Probes.layers++
	return layerProbes{r.Probes, r.Site, r.Probes.layers}
}

// measure emits the comparison of o with its cast. It leaves o as it is, so that
// the pass's own kernels are those of a step that is not sampled.
func (l layerProbes) measure(r *Recorder, role weights.Role, o *Operand, cast prepared) {
	if l.Probes == nil {
		return
	}
	f, transposed := cast.asIs, false
	if !f.Present() {
		f, transposed = cast.transposed, !cast.transposed.Transposed
	}
	if !f.Present() {
		return
	}
	k := &backend.Measure{Transposed: transposed, Out: l.out.Slice(len(l.all), 1)}
	format := f.Spec.Format
	if cast.simulated.Present() {
		format = cast.simulated.Spec.Format
	}
	l.all = append(l.all, Probe{Layer: l.name, Role: role, Format: format, place: 3*l.number + int(role)})
	if p := o.Resident; p != nil && p.Shard != nil {
		defer r.Emit(&backend.Exchange{Link: p.Shard.Link, Op: backend.Broadcast, Root: p.Shard.Root, Tensors: []backend.Tensor{k.Out}})
		if p.Remote() {
			return
		}
	}
	var stored bool
	if k.Original, stored = o.stored(o.Format()); !stored {
		k.Original = o.like()
		source := o.source()
		if source.Norm.Present() {
			source.Norm.Stats = backend.NewTensor(quant.FP32, source.Rows, 2)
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

// Read returns what the latest run measured, with the layers in forward order.
func (p *Probes) Read(heap *backend.Heap) ([]Probe, error) {
	measured := make([]backend.Measures, len(p.all))
	if err := heap.Read(backend.Bytes(measured), p.out); err != nil {
		return nil, err
	}
	all := slices.Clone(p.all)
	for i, m := range measured {
		all[i].Measures = m
	}
	slices.SortFunc(all, func(a, b Probe) int { return a.place - b.place })
	return all, nil
}
