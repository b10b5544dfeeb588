package nn

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/checkpoint"
)

// scaleSuffix follows a weight's name in that of its scale, in optim's snapshots.
const scaleSuffix = ":scale"

// SaveWeights writes a safetensors file with one F32 tensor for each parameter,
// under its name. It skips nil parameters, and saves a tied one once.
//
// It holds one tensor at a time. After an error or a crash, path has its previous
// content or all of the new. To resume training, see optim.AdamW.Snapshot instead.
func SaveWeights(path string, params []*autograd.Param) error {
	params, err := distinct(params)
	if err == nil {
		tensors := make([]checkpoint.Tensor, len(params))
		for i, p := range params {
			tensors[i] = checkpoint.Tensor{Name: p.Name(), DType: checkpoint.F32, Shape: p.Shape(), Load: func() ([]byte, error) {
				values, err := p.Read()
				return checkpoint.FromFloat32(p.Name(), values).Data, err
			}}
		}
		err = checkpoint.Write(path, tensors, map[string]string{"format": "pt"}) // transformers looks for this
	}
	if err != nil {
		return fmt.Errorf("nn: saving weights: %w", err)
	}
	return nil
}

// LoadWeights gives each parameter the tensor of its name in a safetensors file,
// which must have its shape and be F32, F16 or BF16. It skips nil parameters and
// ignores the file's other tensors, so it also takes a Hugging Face model whose
// names match, or the weights of an optimizer's snapshot. Machines may be open.
//
// It reads every weight into host memory first, so a file that it refuses changes nothing.
func LoadWeights(path string, params []*autograd.Param) error {
	if err := loadWeights(path, params); err != nil {
		return fmt.Errorf("nn: loading weights: %w", err)
	}
	return nil
}

func loadWeights(path string, params []*autograd.Param) error {
	params, err := distinct(params)
	if err != nil {
		return err
	}
	file, err := checkpoint.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for _, p := range params {
		if err := checkWeight(file, p, params); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	values := make([][]float32, len(params))
	for i, p := range params {
		if values[i], err = readWeight(file, p.Name()); err != nil {
			return err
		}
	}
	for i, p := range params {
		if err := p.Write(values[i]); err != nil {
			return fmt.Errorf("parameter %q: %w", p.Name(), err)
		}
	}
	return nil
}

// distinct drops nil and repeated parameters, and checks that names tell the others apart.
func distinct(params []*autograd.Param) (each []*autograd.Param, err error) {
	named := map[string]*autograd.Param{}
	for _, p := range params {
		switch {
		case p == nil || named[p.Name()] == p:
		case named[p.Name()] != nil:
			return nil, fmt.Errorf("two parameters are named %q: give each layer its own Options.Name", p.Name())
		default:
			named[p.Name()], each = p, append(each, p)
		}
	}
	if len(each) == 0 {
		return nil, errors.New("there are no parameters: pass those of the layers' Params")
	}
	return each, nil
}

// checkWeight reports why the file's header has nothing that fits p, one of all.
func checkWeight(file *checkpoint.File, p *autograd.Param, all []*autograd.Param) error {
	name, shape := p.Name(), []int(p.Shape())
	info, found := file.Info(name)
	switch {
	case !found:
		// Another parameter's tensor is not this one misspelled, however near its name.
		spare := slices.DeleteFunc(file.Names(), func(other string) bool {
			return slices.ContainsFunc(all, func(q *autograd.Param) bool { return q.Name() == other })
		})
		if near, ok := nearestName(name, spare); ok {
			return fmt.Errorf("there is no tensor %q, but there is %q: name the layers as the file does, with Options.Name", name, near)
		}
		return fmt.Errorf("there is no tensor %q: use this model's file, or leave that parameter out", name)
	case len(shape) == 2 && shape[0] != shape[1] && slices.Equal(info.Shape, []int{shape[1], shape[0]}):
		return fmt.Errorf("tensor %q has shape %v, not %v: if it is stored (in, out), as in GPT-2's files, transpose it", name, info.Shape, shape)
	case !slices.Equal(info.Shape, shape):
		return fmt.Errorf("tensor %q has shape %v, not %v: build the model with the sizes that were saved", name, info.Shape, shape)
	case info.DType != checkpoint.F32 && info.DType != checkpoint.F16 && info.DType != checkpoint.BF16:
		return fmt.Errorf("tensor %q is %s: convert it to F32, F16 or BF16", name, info.DType)
	}
	return nil
}

// readWeight returns a tensor's values. A snapshot's F16 weight holds codes, which its scale multiplies.
func readWeight(file *checkpoint.File, name string) ([]float32, error) {
	values, err := file.Float32(name)
	info, _ := file.Info(name)
	if _, scaled := file.Info(name + scaleSuffix); err != nil || !scaled || info.DType != checkpoint.F16 {
		return values, err
	}
	scale, err := file.Float32(name + scaleSuffix)
	if err != nil {
		return nil, err
	}
	if len(scale) != 1 || !(scale[0] > 0 && scale[0] <= math.MaxFloat32) {
		return nil, fmt.Errorf("tensor %q is not one positive, finite number, so it cannot scale %q", name+scaleSuffix, name)
	}
	for i := range values {
		values[i] *= scale[0]
	}
	return values, nil
}
