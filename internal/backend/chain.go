package backend

// Chain is kernels in turn, of which each follower reads a result of the first and is otherwise
// independent of it. An engine may then do them all in one pass. They are
//
//	a MatMul, then a Cast or a CrossEntropy
//	a Cast, then a Widen of one target or of each
type Chain struct {
	First Kernel
	Then  []Follower
}

// Follower is a Chain's later kernel.
type Follower struct {
	Kernel Kernel
	// Discard says that nothing else reads its Input, which may so be left unwritten.
	Discard bool
}

// Input returns the result of the first kernel that a follower reads.
func (k *Chain) Input(follower Kernel) Tensor {
	if widen, ok := follower.(*Widen); ok {
		return widen.In.Codes
	}
	return k.First.(*MatMul).Out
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
