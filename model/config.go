package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
)

// Architecture is a kind of model, spelled as config.json's model_type.
type Architecture string

// The architectures. All but GPT2 are Llama-style: RMSNorm, rotary positions and SwiGLU.
const (
	GPT2  Architecture = "gpt2"
	Llama Architecture = "llama"
	// Qwen2 has biases on q, k and v.
	Qwen2 Architecture = "qwen2"
	// Qwen3 has an RMSNorm over each head of q and of k.
	Qwen3 Architecture = "qwen3"
)

// Config is a model's shape.
type Config struct {
	// Architecture is GPT2 by default.
	Architecture Architecture
	Layers       int
	Width        int // C
	Heads        int
	Hidden       int // the MLP's width
	Context      int // the most tokens in a row
	Vocabulary   int // V
	// Epsilon is the norms': 1e-5 by default.
	Epsilon float32

	// The rest is for Llama-style models alone.

	// KeyValueHeads divides Heads, which is its default.
	KeyValueHeads int
	// HeadWidth is D: Width / Heads by default.
	HeadWidth int
	Rope      Rope
	// AttentionBias and MLPBias give biases to all the linear layers of those branches.
	AttentionBias, MLPBias bool
	// UntiedHead gives the output head a matrix of its own, apart from the token table.
	UntiedHead bool
}

func (c Config) llamaStyle() bool { return cmp.Or(c.Architecture, GPT2) != GPT2 }

func (c Config) withDefaults() Config {
	c.Architecture, c.Epsilon = cmp.Or(c.Architecture, GPT2), cmp.Or(c.Epsilon, 1e-5)
	if c.llamaStyle() {
		c.KeyValueHeads, c.HeadWidth = cmp.Or(c.KeyValueHeads, c.Heads), cmp.Or(c.HeadWidth, c.Width/max(c.Heads, 1))
		c.Rope.Theta = cmp.Or(c.Rope.Theta, 1e4)
	}
	return c
}

// These refuse a shape before anything is allocated for it.
const (
	mostLayers     = 1 << 10
	mostOfAnySide  = 1 << 24
	mostParameters = 1 << 33
)

// sides returns the sizes that make up the shape, by their fields' names.
func (c *Config) sides() map[string]*int {
	return map[string]*int{
		"Layers": &c.Layers, "Width": &c.Width, "Heads": &c.Heads, "Hidden": &c.Hidden, "Context": &c.Context,
		"Vocabulary": &c.Vocabulary, "KeyValueHeads": &c.KeyValueHeads, "HeadWidth": &c.HeadWidth,
	}
}

// Validate refuses a shape that cannot be built. Its error names fields as in "Config.Width".
func (c Config) Validate() error {
	return c.check(func(field string) string { return "Config." + field })
}

// check is Validate, with the fields named as the user knows them.
func (c Config) check(name func(field string) string) error {
	if _, known := families[cmp.Or(c.Architecture, GPT2)]; !known {
		return fmt.Errorf("%s = %.40q is not implemented: use %s", name("Architecture"), c.Architecture, knownArchitectures)
	}
	full := c.withDefaults()
	if err := full.checkSides(name, "Layers", "Width", "Heads", "Hidden", "Context", "Vocabulary"); err != nil {
		return err
	}
	switch {
	case !(full.Epsilon > 0 && full.Epsilon <= math.MaxFloat32):
		return fmt.Errorf("%s must be above 0", name("Epsilon"))
	case c.HeadWidth == 0 && c.Width%c.Heads != 0:
		return fmt.Errorf("%s = %d does not divide into %s = %d heads: correct one of them", name("Width"), c.Width, name("Heads"), c.Heads)
	case c.llamaStyle():
		if err := full.checkLlama(name); err != nil {
			return err
		}
	case c.KeyValueHeads != 0 || c.HeadWidth != 0:
		return fmt.Errorf("%s and %s are for Llama-style models: leave them out for GPT-2", name("KeyValueHeads"), name("HeadWidth"))
	case c.Rope != Rope{} || c.AttentionBias || c.MLPBias || c.UntiedHead:
		return errors.New("GPT-2 has no rotation, no choice of biases and no untied head: leave them out")
	}
	if n := c.Parameters(); int64(n) > mostParameters {
		return fmt.Errorf("the model would have %.3g parameters, over the limit of %.3g: lower %s, %s or %s",
			float64(n), float64(mostParameters), name("Layers"), name("Width"), name("Vocabulary"))
	}
	return nil
}

func (c Config) checkSides(name func(string) string, fields ...string) error {
	for _, field := range fields {
		most := mostOfAnySide
		if field == "Layers" {
			most = mostLayers
		}
		if size := *c.sides()[field]; size < 1 || size > most {
			return fmt.Errorf("%s is missing or out of range: give a number from 1 to %d", name(field), most)
		}
	}
	return nil
}

func (c Config) checkLlama(name func(string) string) error {
	if err := c.checkSides(name, "KeyValueHeads", "HeadWidth"); err != nil {
		return err
	}
	switch {
	case c.Heads%c.KeyValueHeads != 0:
		return fmt.Errorf("%s = %d does not divide %s = %d: correct one of them", name("KeyValueHeads"), c.KeyValueHeads, name("Heads"), c.Heads)
	case c.HeadWidth%2 != 0:
		return fmt.Errorf("a head is %d wide, but the rotation takes pairs: correct %s, %s or %s", c.HeadWidth, name("Width"), name("Heads"), name("HeadWidth"))
	case c.HeadWidth > mostOfAnySide/c.Heads:
		return fmt.Errorf("%s times %s is over the limit of %d", name("Heads"), name("HeadWidth"), mostOfAnySide)
	case c.Architecture == Qwen2 && c.AttentionBias, c.Architecture != Llama && c.MLPBias:
		return fmt.Errorf("%s does not have that choice of biases: leave it out", c.Architecture)
	}
	return c.Rope.check()
}

// Linears returns the names of the layers that take a recipe.
func (c Config) Linears() []string {
	var names []string
	for _, w := range c.weights() {
		if w.role == linearMatrix {
			names = append(names, strings.TrimSuffix(w.name, ".weight"))
		}
	}
	return names
}

// HiddenMatrices returns the names of the Linears' weights, which are those for Muon. With
// each go the rows of the matrices that it stacks, such as q's, k's and v's, or else its own.
func (c Config) HiddenMatrices() map[string][]int {
	hidden := map[string][]int{}
	for _, w := range c.weights() {
		if w.role == linearMatrix {
			hidden[w.name] = w.stacks
		}
	}
	return hidden
}

// Parameters returns how many numbers the model learns.
func (c Config) Parameters() int {
	total := 0
	for _, w := range c.weights() {
		total += w.rows() * max(w.cols, 1)
	}
	return total
}
