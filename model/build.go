package model

import (
	"cmp"

	"github.com/octocoral-ml/octocoral/nn"
)

// weight is a parameter, and the tensors that stand for it in a file.
type weight struct {
	name string
	role role
	cols int // 0 for a vector
	// parts are stacked along the first axis, as q, k and v are in the one matrix that makes them.
	parts []part
	// stacks has the rows of each matrix in it. Those are the parts', unless a file keeps several as one.
	stacks []int
}

type part struct {
	name string
	rows int
}

type role uint8

const (
	vector role = iota
	table       // of tokens or positions, or the head
	linearMatrix
)

func (w weight) rows() (rows int) {
	for _, p := range w.parts {
		rows += p.rows
	}
	return rows
}

// weights lists what a file must hold, so that it can be checked before anything is allocated.
func (c Config) weights() []weight {
	b := builder{dry: true}
	b.assemble(c.withDefaults())
	return b.weights
}

// builder makes named layers, lists their weights, and keeps the first error.
type builder struct {
	// dry only lists the weights: every layer is nil.
	dry bool
	// hollow gives each matrix one row, for a model whose weights are kept elsewhere.
	hollow  bool
	options nn.Options
	// matrices fills most weights, and projections those that add into the residual stream.
	matrices, projections nn.Initializer
	weights               []weight
	linears               []*nn.Linear
	err                   error
}

func (b *builder) assemble(c Config) *Model {
	b.options.Norm = nn.NormOptions{Epsilon: c.Epsilon, RMS: c.llamaStyle()}
	if c.llamaStyle() {
		return b.llama(c)
	}
	return b.gpt2(c)
}

// list adds a layer's weight or bias.
func (b *builder) list(layer, suffix string, r role, cols int, parts ...part) {
	w := weight{name: layer + suffix, role: r, cols: cols}
	for _, p := range parts {
		w.parts, w.stacks = append(w.parts, part{p.name + suffix, p.rows}), append(w.stacks, p.rows)
	}
	b.weights = append(b.weights, w)
}

func (b *builder) rows(count int) int {
	if b.hollow {
		return 1
	}
	return count
}

func makeLayer[T any](b *builder, name string, fill nn.Initializer, construct func(nn.Options) (*T, error)) (layer *T) {
	if !b.dry && b.err == nil {
		options := b.options
		options.Name, options.Init = name, fill
		layer, b.err = construct(options)
	}
	return layer
}

func (b *builder) embedding(name string, rows, width int) *nn.Embedding {
	b.list(name, ".weight", table, width, part{name, rows})
	return makeLayer(b, name, b.matrices, func(o nn.Options) (*nn.Embedding, error) { return nn.NewEmbedding(b.rows(rows), width, o) })
}

func (b *builder) norm(name string, width int) *nn.Norm {
	b.list(name, ".weight", vector, 0, part{name, width})
	if !b.options.Norm.RMS {
		b.list(name, ".bias", vector, 0, part{name, width})
	}
	return makeLayer(b, name, nil, func(o nn.Options) (*nn.Norm, error) { return nn.NewNorm(width, o) })
}

// product describes a linear layer.
type product struct {
	name    string
	in, out int
	// fuses, in place of out, lists the layers of a file that this one computes side by side.
	fuses []part
	// stacks, if set, has the rows of the matrices that a file keeps as this one layer.
	stacks []int
	bias   bool
	// projects marks the last layer of a branch.
	projects bool
}

func (b *builder) linear(p product) *nn.Linear {
	parts, fill := p.fuses, b.matrices
	if parts == nil {
		parts = []part{{p.name, p.out}}
	}
	if p.projects {
		fill = b.projections
	}
	b.list(p.name, ".weight", linearMatrix, p.in, parts...)
	if p.stacks != nil {
		b.weights[len(b.weights)-1].stacks = p.stacks
	}
	if p.bias {
		b.list(p.name, ".bias", vector, 0, parts...)
	}
	linear := makeLayer(b, p.name, fill, func(o nn.Options) (*nn.Linear, error) {
		o.NoBias = !p.bias
		return nn.NewLinear(p.in, b.rows(cmp.Or(p.out, weight{parts: parts}.rows())), o)
	})
	b.linears = append(b.linears, linear)
	return linear
}

func (b *builder) normLinear(norm string, p product) *nn.LayerNormLinear {
	return &nn.LayerNormLinear{Norm: b.norm(norm, p.in), Linear: b.linear(p)}
}
