package model

import (
	"errors"

	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
)

// predictor gives the logits of the token that follows a text, under the precision
// that its model is set to.
//
// Padding a text to the context would let the padding set the scales that a tensor's
// rows share. So the body is built again for each length, and the head, which needs
// only the last row, is a machine of its own.
type predictor struct {
	model      *Model
	body, head *compiled
	// ids (1, T) and last (1, C) back the inputs of the body and of the head.
	ids  []int32
	last []float32
}

// newPredictor returns a predictor that keeps the model on its device until close.
func newPredictor(m *Model) (*predictor, error) {
	p := &predictor{model: m, last: make([]float32, m.config.Width)}
	var err error
	if p.head, err = compile(p.last, m.Logits); err != nil {
		return nil, err
	}
	return p, nil
}

// logits returns a number for each token of the vocabulary, given a text that fits the context.
func (p *predictor) logits(text []int32) ([]float32, error) {
	if len(text) != len(p.ids) {
		// The new machine comes first, so that the weights never leave the device.
		ids := make([]int32, len(text))
		body, err := compile(ids, p.model.Features)
		if err != nil {
			return nil, err
		}
		old := p.body
		p.body, p.ids = body, ids
		if err := old.close(); err != nil {
			return nil, err
		}
	}
	copy(p.ids, text)
	features, err := p.body.run()
	if err != nil {
		return nil, err
	}
	copy(p.last, features[len(features)-len(p.last):])
	return p.head.run()
}

func (p *predictor) close() error { return errors.Join(p.body.close(), p.head.close()) }

// compiled is a function of one row, which every run reads anew.
type compiled struct {
	vm     *autograd.VM
	result *gorgonia.Node
}

func compile[T int32 | float32](row []T, function func(*gorgonia.Node) (*gorgonia.Node, error)) (*compiled, error) {
	g := gorgonia.NewGraph()
	result, err := function(input(g, "row", row, 1))
	if err != nil {
		return nil, err
	}
	vm, err := autograd.NewVM(g, autograd.VMOptions{})
	if err != nil {
		return nil, err
	}
	return &compiled{vm: vm, result: result}, nil
}

func (m *compiled) run() ([]float32, error) {
	if err := m.vm.RunAll(); err != nil {
		return nil, err
	}
	values, err := m.result.Value().(*autograd.Value).Download()
	if err != nil {
		return nil, err
	}
	return values.Float32s(), nil
}

func (m *compiled) close() error {
	if m == nil {
		return nil
	}
	return m.vm.Close()
}
