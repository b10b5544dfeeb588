package model

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/octocoral-ml/octocoral/autograd"
)

// Config is a model's shape.
type Config struct {
	Layers     int
	Width      int // C
	Heads      int
	Hidden     int // the MLP's width: 4C in GPT-2
	Context    int // T
	Vocabulary int // V
	Epsilon    float32
}

const standardEpsilon = 1e-5

// The larger sizes pad GPT-2's 50,257 tokens to a multiple of 128, which suits
// tensor cores. The spare rows learn never to be predicted.
var sizes = map[string]Config{
	"tiny": {Layers: 4, Width: 128, Heads: 4, Context: 64, Vocabulary: 256},
	"10m":  {Layers: 6, Width: 384, Heads: 6, Context: 256, Vocabulary: 256},
	"124m": {Layers: 12, Width: 768, Heads: 12, Context: 1024, Vocabulary: 50304},
	"1.3b": {Layers: 24, Width: 2048, Heads: 16, Context: 1024, Vocabulary: 50304},
}

// These refuse a shape before anything is allocated for it.
const (
	mostLayers     = 1 << 10
	mostOfAnySide  = 1 << 24
	mostParameters = 1 << 33
)

// Side is one of a shape's numbers, with its names as a flag and in config.json.
type Side struct {
	Flag, Key string
	Size      *int
}

// Sides returns the sizes that make up the shape.
func (c *Config) Sides() []Side {
	return []Side{
		{"layers", "n_layer", &c.Layers}, {"width", "n_embd", &c.Width}, {"heads", "n_head", &c.Heads},
		{"hidden", "n_inner", &c.Hidden}, {"context", "n_positions", &c.Context}, {"vocabulary", "vocab_size", &c.Vocabulary},
	}
}

// check refuses a shape that cannot be built, and names its sides as the user does.
func (c Config) check(name func(Side) string) error {
	names := map[*int]string{}
	for _, side := range c.Sides() {
		most := mostOfAnySide
		if names[side.Size] = name(side); side.Size == &c.Layers {
			most = mostLayers
		}
		if *side.Size < 1 || *side.Size > most {
			return fmt.Errorf("%s is missing or out of range: give a number from 1 to %d", name(side), most)
		}
	}
	if c.Width%c.Heads != 0 {
		return fmt.Errorf("%s = %d does not divide into %s = %d heads: correct one of them", names[&c.Width], c.Width, names[&c.Heads], c.Heads)
	}
	if n := c.Parameters(); int64(n) > mostParameters {
		return fmt.Errorf("the model would have %.3g parameters, over the limit of %.3g: lower %s, %s or %s",
			float64(n), float64(mostParameters), names[&c.Layers], names[&c.Width], names[&c.Vocabulary])
	}
	return nil
}

// Linears returns the names of the layers that take a recipe.
func (c Config) Linears() []string {
	var names []string
	for _, w := range c.weights() {
		if w.conv1D {
			names = append(names, strings.TrimSuffix(w.name, ".weight"))
		}
	}
	return names
}

// Parameters returns how many numbers the model learns.
func (c Config) Parameters() int {
	total := 0
	for _, w := range c.weights() {
		size := 1
		for _, side := range w.shape {
			size *= side
		}
		total += size
	}
	return total
}

// Source is where a model comes from: a standard size, or a folder of weights.
type Source struct {
	// Name is the size, in lower case, or the folder.
	Name       string
	Pretrained bool
	Config     Config
}

// Find returns the size of that name, or else checks the folder of that name. It
// passes to notify whatever the folder asks for that is safe to leave undone.
func Find(name string, notify func(format string, args ...any)) (Source, error) {
	size := strings.ToLower(strings.TrimSpace(name))
	if c, ok := sizes[size]; ok {
		c.Hidden, c.Epsilon = 4*c.Width, standardEpsilon
		return Source{Name: size, Config: c}, nil
	}
	if info, err := os.Stat(name); err != nil || !info.IsDir() {
		return Source{}, fmt.Errorf("unknown model %q: use tiny, 10m, 124m, 1.3b, or a folder that holds %s and %s", name, ConfigFile, WeightsFile)
	}
	c, err := readConfig(name, notify)
	if err != nil {
		return Source{}, err
	}
	stored, err := openWeights(name, c)
	if err != nil {
		return Source{}, err
	}
	return Source{Name: name, Pretrained: true, Config: c}, stored.file.Close()
}

// Resize gives a standard size each side that is not 0 in to. The MLP stays four
// times the width, unless it is given too.
func (s Source) Resize(to Config) (Source, error) {
	if to == (Config{}) {
		return s, nil
	}
	wanted := to.Sides()
	for i, side := range s.Config.Sides() {
		size := cmp.Or(*wanted[i].Size, *side.Size)
		if s.Pretrained && size != *side.Size {
			return Source{}, fmt.Errorf("--%s is %d, but the model in %q has %d: leave the flag out", side.Flag, size, s.Name, *side.Size)
		}
		*side.Size = size
	}
	if !s.Pretrained {
		s.Config.Hidden = cmp.Or(to.Hidden, 4*s.Config.Width)
	}
	return s, s.Config.check(func(side Side) string { return "--" + side.Flag })
}

// Build returns a new copy of the model. Only an untrained one depends on the seed.
func (s Source) Build(device *autograd.Device, seed uint64) (*GPT, error) {
	if s.Pretrained {
		return load(s.Name, s.Config, device)
	}
	return New(s.Config, device, seed)
}
