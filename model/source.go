package model

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/model/internal/hub"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/quant"
)

// FindOptions configure [Find].
type FindOptions struct {
	// Tokenizer is a folder or a hub name, whose tokenizer replaces the model's.
	Tokenizer string
	// Progress, if set, shows downloads.
	Progress io.Writer
	// Notify, if set, is told of whatever is odd but can be used.
	Notify func(notice string)
}

func (o FindOptions) notify(format string, args ...any) {
	if o.Notify != nil {
		o.Notify(fmt.Sprintf(format, args...))
	}
}

// BuildOptions configure [Source.Build]. The zero value gives an FP32 model on the CPU.
type BuildOptions struct {
	Device *autograd.Device
	// Recipe is every linear layer's, until [Model.SetPrecision].
	Recipe quant.Recipe
	// Seed decides an untrained model's weights.
	Seed uint64
}

// Source is where a model comes from, checked but not yet loaded. One with only a Config
// is an untrained model of that shape.
type Source struct {
	// Name is the size, in lower case, or else the folder or the hub name as it was given.
	Name string
	// Folder holds the weights. It is "" for an untrained model.
	Folder string
	// Config may be changed only where there is no Folder.
	Config Config
	// Packing is FP8 or NVFP4 for a quantized folder, and else "".
	Packing Format

	settings   settings // config.json's, to be saved again
	vocabulary *vocabulary
}

// Load is [Find] and then [Source.Build]. Call those to see progress and notices.
func Load(ctx context.Context, name string, options BuildOptions) (*Model, error) {
	source, err := Find(ctx, name, FindOptions{})
	if err != nil {
		return nil, err
	}
	return source.Build(options)
}

// Find takes a name as one of [Sizes], or else as a folder, or else as a model on the
// Hugging Face hub, such as "HuggingFaceTB/SmolLM2-135M", which it downloads to the hub's cache.
func Find(ctx context.Context, name string, options FindOptions) (s Source, err error) {
	size := strings.ToLower(strings.TrimSpace(name))
	if c, ok := sizeNamed(size); ok {
		s = Source{Name: size, Config: c}
	} else if s, err = findTrained(ctx, name, options); err != nil {
		return Source{}, err
	}
	if options.Tokenizer != "" {
		s.vocabulary, err = borrowVocabulary(ctx, options)
	} else if s.Folder != "" {
		s.vocabulary, err = readVocabulary(s.Folder, s.settings)
	}
	return s, err
}

func findTrained(ctx context.Context, name string, options FindOptions) (s Source, err error) {
	s = Source{Name: name, Folder: name}
	switch {
	case isFolder(name):
	case hub.IsName(name):
		if s.Folder, err = download(ctx, name, options); err != nil {
			return s, err
		}
	default:
		return s, fmt.Errorf("unknown model %q: use %s, a folder that holds %s and %s, or a name on the hub such as OWNER/MODEL",
			name, strings.Join(Sizes(), ", "), configFile, weightsFile)
	}
	if err := s.readSettings(options); err != nil {
		return s, err
	}
	stored, err := s.openWeights()
	if err != nil {
		return s, err
	}
	return s, stored.close()
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// initialStd is the spread of an untrained model's matrices. Biases start at zero.
const initialStd = 0.02

// Build returns a new copy of the model. Packed weights are decoded, exactly as they are stored.
func (s Source) Build(options BuildOptions) (*Model, error) {
	m, err := s.assemble(options, false)
	if err == nil && s.Folder != "" {
		err = s.loadInto(m)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// assemble makes the layers, without a folder's weights. hollow is the builder's.
func (s Source) assemble(options BuildOptions, hollow bool) (*Model, error) {
	if err := s.Config.Validate(); err != nil {
		return nil, err
	}
	// 2·Layers branches add into the residual stream. Shrinking each one's last
	// matrix by the root of that keeps the stream's variance the same at any depth.
	b := builder{
		hollow: hollow, options: nn.Options{Device: options.Device, Recipe: options.Recipe},
		matrices: nn.Normal(initialStd, options.Seed), projections: nn.Normal(initialStd/math.Sqrt(2*float64(s.Config.Layers)), options.Seed),
	}
	if s.Folder != "" {
		leaveZero := func(string, []float32) {}
		b.matrices, b.projections = leaveZero, leaveZero
	}
	c := s.Config.withDefaults()
	m := b.assemble(c)
	m.config, m.linears, m.source = c, b.linears, s
	return m, b.err
}
