package backend

// Chain is kernels in turn, of which each follower is independent of those before it, but for
// reading a result of the first. An engine may then do them all in one pass. They are
//
//	a MatMul, then a CrossEntropy
//	a MatMul, then a Cast, and perhaps a second Cast that reads only inputs of that one
//	an Attention or an AttentionBackward, then a Cast
//	a Cast, then a Widen of one target or of each
//	a Cast with no output but Dense, then a MatMul of few rows whose A that is
type Chain struct {
	First Kernel
	Then  []Follower
}

// Follower is a Chain's later kernel.
type Follower struct {
	Kernel Kernel
	// Discard says that nothing else reads its ChainInput, which may so be left unwritten.
	Discard bool
}

// ChainInput returns the result of a chain's first kernel that a follower may read.
func ChainInput(first, follower Kernel) Tensor {
	switch first := first.(type) {
	case *MatMul:
		return first.Out
	case *Attention:
		return first.Out
	case *AttentionBackward:
		return first.DQ.Tensor
	}
	if product, ok := follower.(*MatMul); ok {
		return product.A.Codes
	}
	return follower.(*Widen).In.Codes
}

// Unchained returns a Chain's kernels, or any other alone.
func Unchained(k Kernel) []Kernel {
	chain, ok := k.(*Chain)
	if !ok {
		return []Kernel{k}
	}
	all := []Kernel{chain.First}
	for _, f := range chain.Then {
		all = append(all, f.Kernel)
	}
	return all
}
