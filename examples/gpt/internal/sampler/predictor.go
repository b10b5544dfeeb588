package sampler

import (
	"errors"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/model"
)

// Predictor gives the logits of the token that follows a text, under the precision
// that its model is set to.
//
// Padding a text to the context would let the padding set the scales that a tensor's
// rows share. So the body is built again for each length, and the head, which needs
// only the last row, is a machine of its own.
type Predictor struct {
	model      *model.GPT
	body, head *machine
	// ids (1, T) and last (1, C) back the inputs of the body and of the head.
	ids  []int32
	last []float32
}

// NewPredictor returns a predictor that keeps the model on its device until Close.
func NewPredictor(m *model.GPT) (*Predictor, error) {
	p := &Predictor{model: m, last: make([]float32, m.Config.Width)}
	var err error
	if p.head, err = newMachine(p.last, m.Logits); err != nil {
		return nil, err
	}
	return p, nil
}

// Logits returns a number for each token of the vocabulary. It reads as much of the
// end of text as fits the model's context, which must be one token at least.
func (p *Predictor) Logits(text []int32) ([]float32, error) {
	text = text[max(0, len(text)-p.model.Config.Context):]
	if len(text) != len(p.ids) {
		// The new machine comes first, so that the weights never leave the device.
		ids := make([]int32, len(text))
		body, err := newMachine(ids, p.model.Features)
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

// Close frees the device's memory.
func (p *Predictor) Close() error { return errors.Join(p.body.close(), p.head.close()) }

// machine is a compiled function of one row, which every run reads anew.
type machine struct {
	vm     *autograd.VM
	result *gorgonia.Node
}

func newMachine[T int32 | float32](row []T, function func(*gorgonia.Node) (*gorgonia.Node, error)) (*machine, error) {
	g, value := gorgonia.NewGraph(), tensor.New(tensor.WithShape(1, len(row)), tensor.WithBacking(row))
	result, err := function(gorgonia.NewMatrix(g, value.Dtype(), gorgonia.WithName("row"), gorgonia.WithShape(1, len(row)), gorgonia.WithValue(value)))
	if err != nil {
		return nil, err
	}
	vm, err := autograd.NewVM(g, autograd.VMOptions{})
	if err != nil {
		return nil, err
	}
	return &machine{vm: vm, result: result}, nil
}

func (m *machine) run() ([]float32, error) {
	if err := m.vm.RunAll(); err != nil {
		return nil, err
	}
	values, err := m.result.Value().(*autograd.Value).Download()
	if err != nil {
		return nil, err
	}
	return values.Float32s(), nil
}

func (m *machine) close() error {
	if m == nil {
		return nil
	}
	return m.vm.Close()
}
