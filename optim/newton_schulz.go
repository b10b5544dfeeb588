package optim

import (
	"cmp"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

// A Newton-Schulz step sends each singular value s of a matrix to a s + b s³ + c s⁵, and
// keeps its singular vectors. From at most 1, five steps bring all but the tiniest near 1.
//
//	S = X Xᵀ,  P = b S + c S S,  X = a X + P X   for a wide or square X
//	S = Xᵀ X,  P = b S + c S S,  X = a X + X P   for a tall one, so that S is the small side's
const (
	newtonSchulzSteps      = 5
	linear, cubic, quintic = 3.4445, -4.7750, 2.0315
)

type matrixShape struct{ rows, cols int }

func (s matrixShape) len() int   { return s.rows * s.cols }
func (s matrixShape) short() int { return min(s.rows, s.cols) }

// compare brings together the shapes whose products can be batched, the largest first.
func (s matrixShape) compare(other matrixShape) int {
	return cmp.Or(other.short()-s.short(), other.len()-s.len(), other.rows-s.rows)
}

// orthogonalization is the kernels that take each input to its result. Both are BF16 temporaries.
type orthogonalization struct {
	inputs, results []backend.Tensor
	kernels         []backend.Kernel
	// memory is one buffer, so that the arena keeps all of it while any kernel may be running.
	memory *backend.Buffer
}

// stack is count matrices of one shape, one below another. A step reads x and writes next.
type stack struct {
	matrixShape
	count   int
	x, next backend.Tensor
}

// orthogonalize takes shapes in the order of compare. A small model's products take only
// microseconds each, so it makes as few as it can.
func orthogonalize(shapes []matrixShape) *orthogonalization {
	o := &orthogonalization{memory: new(backend.Buffer)}
	var stacks []*stack
	for _, same := range runs(shapes, func(s matrixShape) matrixShape { return s }) {
		shape, count := same[0], len(same)
		stacks = append(stacks, &stack{shape, count, o.take(count*shape.rows, shape.cols), o.take(count*shape.rows, shape.cols)})
	}
	o.inputs = matricesOf(stacks)
	// Two independent chains fill the gaps that each other's launches leave on a GPU.
	var chains [2][]*stack
	for i, s := range stacks {
		chain := (i + 1) / 2 % 2 // 0, 1, 1, 0 shares out falling sizes about evenly
		chains[chain] = append(chains[chain], s)
	}
	for _, product := range o.iterate(chains[1]) {
		o.kernels = append(o.kernels, &backend.Aside{Kernel: product})
	}
	o.kernels = append(append(o.kernels, o.iterate(chains[0])...), new(backend.Join))
	o.results = matricesOf(stacks)
	return o
}

func (o *orthogonalization) take(rows, cols int) backend.Tensor {
	t := backend.Tensor{Buffer: o.memory, Offset: o.memory.Size, Rows: rows, Cols: cols, Format: quant.BF16}
	o.memory.Size += backend.RoundUp(t.Size(), backend.Alignment)
	return t
}

// iterate returns all the steps' products. S S is one product for all stacks with the same short side.
func (o *orthogonalization) iterate(stacks []*stack) (products []backend.Kernel) {
	for _, family := range runs(stacks, (*stack).short) {
		side, count := family[0].short(), 0
		for _, s := range family {
			count += s.count
		}
		gram, polynomial := o.take(count*side, side), o.take(count*side, side)
		for range newtonSchulzSteps {
			var last []backend.Kernel
			first := 0
			for _, s := range family {
				rows := s.count * side
				products = append(products, s.gram(gram.Slice(first, rows)))
				last = append(last, s.advance(polynomial.Slice(first, rows)))
				first += rows
			}
			products = append(products, &backend.BatchedMatMul{
				A: factor(gram, false), B: factor(gram, false), Out: polynomial, Batch: count, Addend: gram, Alpha: quintic, Beta: cubic,
			})
			products = append(products, last...)
		}
	}
	return products
}

// gram returns the product that makes S.
func (s *stack) gram(out backend.Tensor) backend.Kernel {
	x := factor(s.x, s.rows > s.cols)
	return &backend.BatchedMatMul{A: x, B: x, Out: out, Batch: s.count}
}

// advance returns the product that makes the next X from P, which is symmetric.
func (s *stack) advance(polynomial backend.Tensor) backend.Kernel {
	k := &backend.BatchedMatMul{A: factor(polynomial, false), B: factor(s.x, true), Out: s.next, Batch: s.count, Addend: s.x, Alpha: 1, Beta: linear}
	if s.rows > s.cols {
		k.A, k.B = factor(s.x, false), factor(polynomial, false)
	}
	s.x, s.next = s.next, s.x
	return k
}

func factor(t backend.Tensor, transposed bool) backend.Factor {
	return backend.Factor{Packed: backend.Plain(t), Transposed: transposed}
}

func matricesOf(stacks []*stack) (matrices []backend.Tensor) {
	for _, s := range stacks {
		for i := range s.count {
			matrices = append(matrices, s.x.Slice(i*s.rows, s.rows))
		}
	}
	return matrices
}

// runs cuts all wherever key changes.
func runs[T any, K comparable](all []T, key func(T) K) (cut [][]T) {
	for i, item := range all {
		if i == 0 || key(item) != key(all[i-1]) {
			cut = append(cut, nil)
		}
		cut[len(cut)-1] = append(cut[len(cut)-1], item)
	}
	return cut
}
