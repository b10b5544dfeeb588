package backend

import "github.com/octocoral-ml/octocoral/quant"

// Collective is what an Exchange does with its tensors.
type Collective uint8

// The collectives. All but AllToAll work in place.
const (
	// Sum adds up each FP32 tensor over the ranks.
	Sum Collective = iota
	// Max takes the largest of each 32-bit integer. Magnitudes order as their bits do.
	Max
	// Broadcast copies each tensor from the rank Root.
	Broadcast
	// AllToAll has two tensors, each with a row for every rank. Row r of the first
	// goes to rank r, and row r of the second comes from it.
	AllToAll
	// AllGather has one tensor, whose row r comes from rank r.
	AllGather
)

// Exchange is one collective among the ranks of Link.
type Exchange struct {
	Link    *Link
	Op      Collective
	Root    int
	Tensors []Tensor
}

// Sent returns the bytes that a rank sends, on average, by the usual ring algorithms.
func (k *Exchange) Sent() (bytes int64) {
	for _, t := range k.Tensors {
		bytes += int64(t.Size())
	}
	switch k.Op {
	case Sum, Max:
		bytes *= 2
	case AllToAll:
		bytes /= 2
	case Broadcast, AllGather:
	}
	return bytes * int64(k.Link.Size-1) / int64(k.Link.Size)
}

// Spans returns where the tensors are, once they have places.
func (k *Exchange) Spans() []Span {
	spans := make([]Span, len(k.Tensors))
	for i, t := range k.Tensors {
		if spans[i].Size = t.Size(); t.Buffer.Host != nil {
			spans[i].Host = Elements[byte](t)
		} else {
			spans[i].Address = t.Buffer.Address + uintptr(t.Offset)
		}
	}
	return spans
}

// Word returns a view of one 32-bit element of t, as Max takes it.
func Word(t Tensor, index int) Tensor {
	return Tensor{Buffer: t.Buffer, Offset: t.Offset + 4*index, Rows: 1, Cols: 1, Format: Int32}
}

// Aside starts Kernel once all earlier kernels are done, and lets later ones that
// are not aside run beside it, until a Join or the program's end. Kernel is an
// Exchange, a Recode, a SumShards, or a BatchedMatMul whose sides are multiples of 8.
// A temporary that it names must be named again after the Join, to keep its place.
type Aside struct{ Kernel Kernel }

// Join waits for every earlier Aside.
type Join struct{}

// WirePart is an E4M3 gradient with one power-of-two scale, and its place in a bucket.
type WirePart struct {
	Grad Packed
	Wire Tensor // E4M3, of as many elements
}

// Recode moves gradients to the wire, or back. The amax beside each one's scale is
// by then the largest of all ranks', so it gives them all one scale s.
//
// On the way out, a wire code is E4M3(code * (scale * s)). On the way Back, codes
// are copied, and the gradient's scale becomes Headroom / s.
type Recode struct {
	Parts    []WirePart
	Back     bool
	Headroom float32
}

// WireFormat is that of a gradient between ranks.
const WireFormat = quant.E4M3

// SumShards adds up the rows of In, in order and in FP32, and rounds each total
// over Headroom into Out. Both are E4M3. With a Headroom of at least the number of
// rows, nothing can saturate.
type SumShards struct {
	In, Out  Tensor
	Headroom float32 // a power of two
}
