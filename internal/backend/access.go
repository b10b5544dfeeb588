package backend

import "slices"

// Kernel is a pointer to one of this package's kernel structs. Unless a field
// says otherwise, tensors do not overlap, outputs are overwritten whole, an
// activation is FP32 or BF16, and arithmetic is FP32.
//
// A kernel never changes once it is emitted. A pass that wants another makes a copy.
type Kernel interface {
	// rebind returns a copy, in which b has replaced each tensor.
	rebind(b binder) Kernel
}

// Access is what a kernel does to a tensor.
type Access uint8

// A kernel that Updates a tensor depends on what it held before.
const (
	Reads Access = 1 << iota
	Writes
	Updates = Reads | Writes
)

// Rebind returns a copy of k, with what replace gives for each tensor that is present.
func Rebind(k Kernel, replace func(Tensor, Access) Tensor) Kernel { return k.rebind(replace) }

// Visit calls visit with each tensor that is present in k.
func Visit(k Kernel, visit func(Tensor, Access)) {
	k.rebind(func(t Tensor, access Access) Tensor {
		visit(t, access)
		return t
	})
}

// Tensors returns those of p's that are present.
func (p Packed) Tensors() []Tensor {
	all := []Tensor{p.Codes, p.BlockScales, p.Scale, p.OutlierPositions, p.OutlierValues}
	return slices.DeleteFunc(all, func(t Tensor) bool { return !t.Present() })
}

type binder func(Tensor, Access) Tensor

func (b binder) bind(access Access, tensors ...*Tensor) {
	for _, t := range tensors {
		if t.Present() {
			*t = b(*t, access)
		}
	}
}

func (b binder) packed(access Access, all ...*Packed) {
	for _, p := range all {
		b.bind(access, &p.Codes, &p.BlockScales, &p.Scale, &p.OutlierPositions, &p.OutlierValues)
	}
}

func (b binder) gradients(all ...*Gradient) {
	for _, g := range all {
		if g.Accumulate {
			b.bind(Updates, &g.Tensor)
		} else {
			b.bind(Writes, &g.Tensor)
		}
	}
}

func (b binder) targets(all ...*Target) {
	for _, t := range all {
		b.packed(Writes, &t.Packed)
		b.bind(Updates, &t.History)
	}
}

func (b binder) source(s *Source) {
	each(&s.Inputs, func(v *View) { b.bind(Reads, &v.Tensor) })
	b.bind(Reads, &s.Norm.Gamma, &s.Norm.Beta)
	if s.Norm.Known {
		b.bind(Updates, &s.Norm.Stats)
	} else {
		b.bind(Writes, &s.Norm.Stats)
	}
}

// each gives a kernel's copy a slice of its own, and visits its elements.
func each[T any](slice *[]T, visit func(*T)) {
	*slice = slices.Clone(*slice)
	for i := range *slice {
		visit(&(*slice)[i])
	}
}

// copied returns a copy of k that declare has changed.
func copied[T any](k *T, declare func(*T)) *T {
	duplicate := *k
	declare(&duplicate)
	return &duplicate
}

// What follows is the one list of what each kernel reads and writes.

func (k *Cast) rebind(b binder) Kernel {
	return copied(k, func(k *Cast) {
		b.source(&k.Source)
		b.bind(Writes, &k.Dense)
		b.targets(&k.Rows, &k.Cols)
		b.gradients(&k.ColumnSums)
	})
}

func (k *Scatter) rebind(b binder) Kernel {
	return copied(k, func(k *Scatter) { b.source(&k.Source); b.bind(Updates, &k.Out.Tensor) })
}

func (k *Reduce) rebind(b binder) Kernel {
	return copied(k, func(k *Reduce) { b.source(&k.Source); b.bind(Writes, &k.Out) })
}

func (k *Widen) rebind(b binder) Kernel {
	return copied(k, func(k *Widen) { b.packed(Reads, &k.In); b.bind(Writes, &k.Out) })
}

func (k *AddFP8) rebind(b binder) Kernel {
	return copied(k, func(k *AddFP8) { b.packed(Updates, &k.Sum); b.bind(Reads, &k.Addend) })
}

func (k *UpdateHistories) rebind(b binder) Kernel {
	return copied(k, func(k *UpdateHistories) { each(&k.States, func(s *HistoryState) { b.bind(Updates, &s.History) }) })
}

func (k *Measure) rebind(b binder) Kernel {
	return copied(k, func(k *Measure) {
		b.bind(Reads, &k.Original)
		b.packed(Reads, &k.Quantized, &k.Rounded)
		b.bind(Writes, &k.Out)
	})
}

func (k *MatMul) rebind(b binder) Kernel {
	return copied(k, func(k *MatMul) {
		b.packed(Reads, &k.A.Packed, &k.B.Packed)
		b.bind(Writes, &k.Out)
		b.bind(Reads, &k.Bias, &k.Addend)
	})
}

func (k *Chain) rebind(b binder) Kernel {
	return copied(k, func(k *Chain) {
		k.First = k.First.rebind(b)
		each(&k.Then, func(f *Follower) { f.Kernel = f.Kernel.rebind(b) })
	})
}

func (k *BatchedMatMul) rebind(b binder) Kernel {
	return copied(k, func(k *BatchedMatMul) {
		b.packed(Reads, &k.A.Packed, &k.B.Packed)
		b.bind(Writes, &k.Out)
		b.bind(Reads, &k.Addend)
	})
}

func (k *NormBackward) rebind(b binder) Kernel {
	return copied(k, func(k *NormBackward) {
		b.bind(Reads, &k.Norm.Gamma, &k.Norm.Beta, &k.Norm.Stats, &k.X, &k.DZ, &k.Addend)
		b.bind(Writes, &k.DX)
		b.gradients(&k.DGamma, &k.DBeta)
	})
}

func (b binder) attention(a *Attention, results Access) {
	b.bind(Reads, &a.Q.Tensor, &a.K.Tensor, &a.V.Tensor, &a.Lengths)
	b.bind(results, &a.Out, &a.LogSumExp)
}

func (k *Attention) rebind(b binder) Kernel {
	return copied(k, func(k *Attention) { b.attention(k, Writes) })
}

func (k *AttentionBackward) rebind(b binder) Kernel {
	return copied(k, func(k *AttentionBackward) {
		b.attention(&k.Forward, Reads)
		b.bind(Reads, &k.DOut)
		b.bind(Writes, &k.DQ.Tensor, &k.DK.Tensor, &k.DV.Tensor)
	})
}

func (k *CachedAttention) rebind(b binder) Kernel {
	return copied(k, func(k *CachedAttention) {
		b.bind(Reads, &k.QKV, &k.Lengths, &k.Cosines, &k.Sines)
		b.bind(Updates, &k.Keys, &k.Values)
		b.bind(Writes, &k.Out)
	})
}

func (k *Embed) rebind(b binder) Kernel {
	return copied(k, func(k *Embed) {
		b.packed(Reads, &k.Table)
		b.bind(Reads, &k.IDs, &k.Positions, &k.Lengths)
		b.bind(Writes, &k.Out)
	})
}

func (k *EmbedBackward) rebind(b binder) Kernel {
	return copied(k, func(k *EmbedBackward) { b.bind(Reads, &k.IDs, &k.DOut); b.gradients(&k.DTable, &k.DPositions) })
}

func (k *CrossEntropy) rebind(b binder) Kernel {
	return copied(k, func(k *CrossEntropy) {
		b.bind(Updates, &k.Logits)
		b.bind(Reads, &k.Targets, &k.Counted, &k.Factor)
		b.bind(Writes, &k.Losses, &k.LogSums)
	})
}

func (k *Largest) rebind(b binder) Kernel {
	return copied(k, func(k *Largest) { b.bind(Reads, &k.In.Tensor); b.bind(Writes, &k.Out) })
}

func (k *Estimate) rebind(b binder) Kernel {
	return copied(k, func(k *Estimate) {
		b.bind(Reads, &k.Grad)
		b.packed(Reads, &k.Weight, &k.Quantized)
		b.gradients(&k.Out)
	})
}

func (k *GradNorm) rebind(b binder) Kernel {
	return copied(k, func(k *GradNorm) { each(&k.Grads, func(p *Packed) { b.packed(Reads, p) }) })
}

func (b binder) update(u *WeightUpdate) {
	b.packed(Updates, &u.Weight)
	b.bind(Writes, &u.Dense)
	b.targets(&u.Rows, &u.Cols)
}

func (k *AdamW) rebind(b binder) Kernel {
	return copied(k, func(k *AdamW) {
		each(&k.Tensors, func(t *AdamTensor) {
			b.update(&t.WeightUpdate)
			b.packed(Updates, &t.M, &t.V)
			b.packed(Reads, &t.Grad)
		})
	})
}

func (k *Momentum) rebind(b binder) Kernel {
	return copied(k, func(k *Momentum) {
		each(&k.Tensors, func(t *MomentumTensor) {
			b.packed(Reads, &t.Grad)
			b.packed(Updates, &t.M)
			each(&t.Parts, func(part *MuonPart) { b.bind(Writes, &part.X) })
		})
	})
}

func (k *Muon) rebind(b binder) Kernel {
	return copied(k, func(k *Muon) {
		each(&k.Tensors, func(t *MuonTensor) {
			b.update(&t.WeightUpdate)
			each(&t.Parts, func(part *MuonPart) { b.bind(Reads, &part.X) })
		})
	})
}

func (k *Exchange) rebind(b binder) Kernel {
	return copied(k, func(k *Exchange) { each(&k.Tensors, func(t *Tensor) { b.bind(Updates, t) }) })
}

func (k *Aside) rebind(b binder) Kernel { return &Aside{k.Kernel.rebind(b)} }
func (k *Join) rebind(binder) Kernel    { return k }

func (k *Recode) rebind(b binder) Kernel {
	return copied(k, func(k *Recode) {
		each(&k.Parts, func(p *WirePart) { b.packed(Updates, &p.Grad); b.bind(Updates, &p.Wire) })
	})
}

func (k *SumShards) rebind(b binder) Kernel {
	return copied(k, func(k *SumShards) { b.bind(Reads, &k.In); b.bind(Writes, &k.Out) })
}
