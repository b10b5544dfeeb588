package ranks

import (
	"math/bits"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/internal/program"
	"github.com/octocoral-ml/octocoral/internal/weights"
	"github.com/octocoral-ml/octocoral/quant"
)

// BucketElements is how many gradients wait for each other before they are sent:
// enough to hide a collective's latency, and few enough to start early. Only tests change it.
var BucketElements = 1 << 22

// wireAlignment keeps every part of a bucket, and every shard, fit for vector accesses.
const wireAlignment = 16

// bucket is gradients that are all final after one kernel.
type bucket struct {
	grads []backend.Packed
	// length counts their elements, with the padding between them.
	after, length int
}

// Reducer sums gradients over the ranks.
type Reducer struct {
	Link  *backend.Link
	Scope *program.Scope
	// outgoing and incoming hold one FP8 bucket at a time, as buckets never overlap each other.
	outgoing, incoming backend.Tensor
}

// Reduce has each bucket of the parameters' gradients summed as soon as b has
// written it, beside the rest of the backward pass. The kernels that are emitted
// next find the sums.
func (r *Reducer) Reduce(b *program.Builder, params []*weights.Resident) {
	buckets := fill(b.LastUses(), params)
	for _, bucket := range buckets {
		if size := r.shard(bucket) * r.Link.Size; bucket.grads[0].Codes.Format != quant.FP32 && size > r.outgoing.Len() {
			r.outgoing, r.incoming = backend.NewTensor(backend.WireFormat, 1, size), backend.NewTensor(backend.WireFormat, 1, size)
		}
	}
	if r.outgoing.Present() && program.Temporary(r.outgoing) {
		r.Scope.Place(r.outgoing, backend.ForActivations)
		r.Scope.Place(r.incoming, backend.ForActivations)
	}
	asides := map[int][]backend.Kernel{}
	for _, bucket := range buckets {
		for _, k := range r.kernels(bucket) {
			asides[bucket.after] = append(asides[bucket.after], &backend.Aside{Kernel: k})
		}
	}
	b.InsertAfter(asides)
	b.Emit(&backend.Join{})
}

// fill deals the gradients into buckets, in the order in which they become final.
func fill(lastUses map[*backend.Buffer]int, params []*weights.Resident) (buckets []bucket) {
	final := func(p *weights.Resident) int { return lastUses[p.Grad.Codes.Buffer] }
	for _, p := range slices.SortedStableFunc(slices.Values(params), func(a, b *weights.Resident) int { return final(a) - final(b) }) {
		if len(buckets) == 0 || buckets[len(buckets)-1].length >= BucketElements {
			buckets = append(buckets, bucket{})
		}
		last := &buckets[len(buckets)-1]
		last.grads, last.after = append(last.grads, p.Grad), final(p)
		last.length += backend.RoundUp(p.Grad.Codes.Len(), wireAlignment)
	}
	return buckets
}

// shard returns how many of a bucket's elements each rank sums.
func (r *Reducer) shard(b bucket) int {
	return backend.RoundUp(b.length, wireAlignment*r.Link.Size) / r.Link.Size
}

func (r *Reducer) exchange(op backend.Collective, tensors ...backend.Tensor) backend.Kernel {
	return &backend.Exchange{Link: r.Link, Op: op, Tensors: tensors}
}

// kernels sums one bucket. FP8 is not added on the wire, where it would overflow:
// each rank receives one shard from all, adds those in FP32, and hands the result round.
func (r *Reducer) kernels(b bucket) []backend.Kernel {
	var codes, amaxes []backend.Tensor
	var parts []backend.WirePart
	at := 0
	for _, grad := range b.grads {
		wire := r.outgoing.Reshape(r.outgoing.Len(), 1).Slice(at, grad.Codes.Len())
		codes, amaxes, parts = append(codes, grad.Codes), append(amaxes, backend.Word(grad.Scale, 1)), append(parts, backend.WirePart{Grad: grad, Wire: wire})
		at += backend.RoundUp(wire.Len(), wireAlignment)
	}
	if codes[0].Format == quant.FP32 {
		return []backend.Kernel{r.exchange(backend.Sum, codes...)}
	}
	size := r.Link.Size
	outgoing, incoming := r.outgoing.Reshape(size, r.shard(b)), r.incoming.Reshape(size, r.shard(b))
	headroom := float32(int(1) << bits.Len(uint(size-1)))
	return []backend.Kernel{
		r.exchange(backend.Max, amaxes...),
		&backend.Recode{Parts: parts},
		r.exchange(backend.AllToAll, outgoing, incoming),
		&backend.SumShards{In: incoming, Out: outgoing.Slice(r.Link.Rank, 1), Headroom: headroom},
		r.exchange(backend.AllGather, outgoing),
		&backend.Recode{Parts: parts, Back: true, Headroom: headroom},
	}
}

// Vote has every rank skip the step if one met a NaN or an Inf, and gives each
// history the largest of the ranks' amaxes.
func (r *Reducer) Vote(b *program.Builder, histories []backend.Tensor) {
	words := []backend.Tensor{backend.Word(r.Scope.Control(), 0)}
	for _, history := range histories {
		words = append(words, backend.Word(history, numeric.PendingAmax))
	}
	b.Emit(r.exchange(backend.Max, words...))
}
