package autograd

import (
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/program"
)

// pass is a whole graph recorded as one micro-batch's program.
type pass struct {
	*recorder
	program *program.Program
	results []result

	layout   *layout
	operands map[*gorgonia.Node]*operand
	calls    map[*application]*recordedCall
}

// result is a kept node and the memory that its value is left in.
type result struct {
	node  *gorgonia.Node
	value *Value
}

type recordedCall struct {
	call
	backward recordBackward
	grads    []*operand
}

func (b *build) recordPass(accumulate bool) *pass {
	p := &pass{
		recorder: newRecorder(b.scope), layout: b.layout,
		operands: map[*gorgonia.Node]*operand{}, calls: map[*application]*recordedCall{},
	}
	p.accumulate = accumulate
	for _, node := range b.layout.nodes {
		var o *operand
		if param := paramOf(node); b.residents[param] != nil {
			o = &operand{source: b.residents[param].Source(), param: param, resident: b.residents[param]}
		} else if in := b.inputs[node]; in != nil {
			o = p.wrote(in.tensor)
		} else if o = p.record(node); b.layout.kept[node] {
			p.keep(node, o)
		}
		p.operands[node] = o
	}
	return p
}

// record returns a node's operand. It is nil for a gradient that is not wanted,
// or that is already in its parameter's buffer.
func (p *pass) record(node *gorgonia.Node) *operand {
	children := p.layout.children[node]
	switch op := node.Op().(type) {
	case *forwardOp:
		p.Site = op.name
		c := &recordedCall{call: call{wanted: op.wanted(), unitSeed: isOne(op.seed), histories: &op.histories}}
		for _, child := range children {
			input := p.operands[child]
			if input.resident != nil {
				own := *input // each use of a parameter has a gradient of its own
				input = &own
			}
			c.inputs = append(c.inputs, input)
		}
		var output *operand
		output, c.backward = op.record(p.recorder, c.call)
		p.calls[op.application] = c
		return output
	case *backwardOp:
		p.Site = op.name + " (backward)"
		c := p.calls[op.application]
		c.grads = p.differentiate(c.call, c.backward, p.operands[children[1]])
		return nil
	case *pickOp:
		return p.calls[op.application].grads[op.input]
	}
	if len(children) == 0 {
		return nil
	}
	return p.add(children[0], children[1])
}

// add hands one operand to the kernel that makes the other, if it exists by then
// and nothing else needs that kernel's own result.
func (p *pass) add(left, right *gorgonia.Node) *operand {
	if p.operands[left] == nil || p.operands[right] == nil {
		return nil
	}
	for _, pair := range [][2]*gorgonia.Node{{left, right}, {right, left}} {
		host, other := p.operands[pair[0]], p.operands[pair[1]]
		alone := p.layout.readers[pair[0]] == 1 && !p.layout.kept[pair[0]]
		if alone && host.addend != nil && other.stored(host.format()) && other.ready < host.ready {
			*host.addend = other.source.X
			return &operand{source: host.source, ready: host.ready}
		}
	}
	sum, _ := recordAdd(p.recorder, call{inputs: []*operand{p.operands[left], p.operands[right]}})
	return sum
}

func (p *pass) keep(node *gorgonia.Node, o *operand) {
	if o != nil {
		p.results = append(p.results, result{node, p.expose(o, portOf(node), p.layout.device)})
	}
}

// endStep emits what follows a step's last micro-batch when there is no solver.
func (p *pass) endStep() {
	if len(p.histories) > 0 {
		p.Emit(&backend.UpdateHistories{States: p.histories})
	}
}
