package survey

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/recipe"
)

// Options are the command's arguments.
type Options struct {
	File    string
	Schemes []string // none means all
	Out     string   // optional; needs exactly one scheme
	Skip    []string // patterns, as in path.Match, of tensors to leave alone
	Device  string
}

type scheme struct {
	name string
	spec quant.Spec
}

func (o Options) schemes() ([]scheme, error) {
	names := o.Schemes
	if len(names) == 0 {
		names = recipe.Schemes()
	}
	var schemes []scheme
	for _, name := range names {
		spec, err := recipe.Scheme(name)
		if err != nil {
			return nil, err
		}
		if s := (scheme{strings.ToLower(strings.TrimSpace(name)), spec}); !slices.Contains(schemes, s) {
			schemes = append(schemes, s)
		}
	}
	if o.Out != "" && len(schemes) != 1 {
		return nil, errors.New("--out needs exactly one --scheme, such as --scheme e4m3")
	}
	return schemes, nil
}

// checkOut refuses the input under any of its names, links included.
func (o Options) checkOut() error {
	in, inErr := os.Stat(o.File)
	out, outErr := os.Stat(o.Out)
	if inErr == nil && outErr == nil && os.SameFile(in, out) {
		return fmt.Errorf("--out %s is the input file: choose another name", o.Out)
	}
	return nil
}

// partition splits the file's tensors into the matrices to quantize and the rest.
func (o Options) partition(file *checkpoint.File) (matrices, others []string, err error) {
	names, skipped := file.Names(), map[string]bool{}
	for _, pattern := range o.Skip {
		found := false
		for _, name := range names {
			matched, err := path.Match(strings.TrimSpace(pattern), name)
			if err != nil {
				return nil, nil, fmt.Errorf("--skip %q is malformed: use a name, with *, ? or [a-z] for the parts that vary", pattern)
			}
			found, skipped[name] = found || matched, skipped[name] || matched
		}
		if !found {
			return nil, nil, fmt.Errorf("--skip %q matches no tensor: run without it to see the names", pattern)
		}
	}
	others = []string{}
	for _, name := range names {
		// A tensor already in FP8 or FP4 means nothing without its scales.
		info, _ := file.Info(name)
		format, decodes := info.DType.Format()
		if decodes && format.Bits() >= 16 && len(info.Shape) == 2 && !slices.Contains(info.Shape, 0) && !skipped[name] {
			matrices = append(matrices, name)
		} else {
			others = append(others, name)
		}
	}
	if len(matrices) == 0 {
		return nil, nil, fmt.Errorf("%s has no matrix to quantize: it needs an F32, F16 or BF16 tensor with two axes that is not skipped", o.File)
	}
	return matrices, others, nil
}
