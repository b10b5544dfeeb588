package model

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

const mostConfigBytes = 1 << 20

// settings is a JSON object. A key that we do not know is passed over, as transformers does.
type settings map[string]json.RawMessage

// shown returns a value as it would be typed.
func (s settings) shown(key string) string {
	var compact bytes.Buffer
	_ = json.Compact(&compact, s[key]) // it has been parsed
	return compact.String()
}

// has is false for a null, which stands for the default.
func (s settings) has(key string) bool { return s[key] != nil && s.shown(key) != "null" }

// read leaves value alone if there is no such key.
func (s settings) read(key string, value any) error {
	if s.has(key) && json.Unmarshal(s[key], value) != nil {
		return fmt.Errorf("%s = %.40s cannot be read: give a number or a truth value without quotes, and a size without a point", key, s.shown(key))
	}
	return nil
}

// require refuses any key that has none of its allowed values.
func (s settings) require(allowed map[string][]string) error {
	for _, key := range slices.Sorted(maps.Keys(allowed)) {
		if s[key] != nil && !slices.Contains(allowed[key], s.shown(key)) {
			return fmt.Errorf("%s = %.40s is not implemented: use a model with %s", key, s.shown(key), strings.Join(allowed[key], " or "))
		}
	}
	return nil
}

// readSettings fills in all that the folder's config.json gives.
func (s *Source) readSettings(options FindOptions) error {
	path := filepath.Join(s.Folder, configFile)
	text, err := readFile(path, mostConfigBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: a model's folder holds %s and %s", err, configFile, weightsFile)
	} else if err != nil {
		return err
	}
	if err := s.parseSettings(text); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, key := range families[s.Config.Architecture].dropouts {
		var rate float64
		if s.settings.read(key, &rate) == nil && rate != 0 {
			options.notify("%s asks for dropout (%s = %g), which is not applied unless the run asks for it too", path, key, rate)
			break
		}
	}
	return nil
}

func (s *Source) parseSettings(text []byte) (err error) {
	if err := decodeJSON(text, &s.settings); err != nil {
		return err
	}
	if s.Config, err = s.settings.config(); err != nil || !s.settings.has(packingKey) {
		return err
	}
	if !s.Config.llamaStyle() {
		return fmt.Errorf("%s is not implemented for GPT-2: use the model's F32, F16 or BF16 files", packingKey)
	}
	s.Packing, err = parsePacking(s.settings[packingKey])
	return err
}

func (s settings) config() (Config, error) {
	architecture := GPT2
	err := s.read("model_type", &architecture)
	f, known := families[architecture]
	if err != nil || !known {
		return Config{}, fmt.Errorf("model_type = %.40s is not implemented: use a model of %s", s.shown("model_type"), knownArchitectures)
	}
	if err := cmp.Or(s.require(f.implemented), s.require(onlyDefault)); err != nil {
		return Config{}, err
	}
	for alias, key := range f.aliases {
		if s.has(alias) {
			s[key] = s[alias]
		}
	}
	c := f.defaults
	if c.Architecture = architecture; s.shown("num_key_value_heads") == "null" {
		c.KeyValueHeads = 0
	}
	fields := c.fields()
	for _, field := range slices.Sorted(maps.Keys(f.keys)) {
		if err := s.read(f.keys[field], fields[field]); err != nil {
			return Config{}, err
		}
	}
	if c.Epsilon == 0 {
		return Config{}, fmt.Errorf("%s must be above 0", f.keys["Epsilon"])
	}
	if !c.llamaStyle() {
		c.Hidden = cmp.Or(c.Hidden, 4*c.Width)
	} else if err := s.readLlama(&c); err != nil {
		return Config{}, err
	}
	return c.withDefaults(), c.check(func(field string) string { return f.keys[field] })
}

func (s settings) readLlama(c *Config) (err error) {
	var tied bool
	var layerTypes []string
	if err := cmp.Or(s.read("tie_word_embeddings", &tied), s.read("layer_types", &layerTypes)); err != nil {
		return err
	}
	for _, kind := range layerTypes {
		if kind != "full_attention" {
			return fmt.Errorf("layer_types has %.40q, which is not implemented: use a model with full_attention alone", kind)
		}
	}
	c.UntiedHead = !tied
	c.Rope, err = s.rope(c.Context)
	return err
}

// rope reads the older rope_theta and rope_scaling, and the newer rope_parameters, with transformers' precedence.
func (s settings) rope(context int) (Rope, error) {
	var own settings
	for _, key := range []string{"rope_scaling", "rope_parameters"} {
		if len(own) == 0 && s.read(key, &own) != nil {
			return Rope{}, fmt.Errorf("%s = %.40s cannot be read: give an object or null", key, s.shown(key))
		}
	}
	for key, value := range own {
		if bytes.HasPrefix(value, []byte("{")) {
			return Rope{}, fmt.Errorf("a rotation for each kind of layer (%.40q) is not implemented: use a model with one for all", key)
		}
	}
	r, share := Rope{Theta: 1e4}, 1.0
	err := cmp.Or(s.read("rope_theta", &r.Theta), own.read("rope_theta", &r.Theta), s.read("partial_rotary_factor", &share), own.read("partial_rotary_factor", &share))
	switch kind := cmp.Or(own.shown("rope_type"), own.shown("type"), `"default"`); {
	case err != nil:
	case share != 1:
		err = fmt.Errorf("partial_rotary_factor = %g is not implemented: use a model that rotates whole heads", share)
	case kind == `"llama3"`:
		r.OriginalContext = context
		err = cmp.Or(own.read("factor", &r.Factor), own.read("low_freq_factor", &r.LowFrequencyFactor), own.read("high_freq_factor", &r.HighFrequencyFactor),
			own.read("original_max_position_embeddings", &r.OriginalContext), s.read("original_max_position_embeddings", &r.OriginalContext))
	case kind != `"default"`:
		err = fmt.Errorf(`rope_type = %.40s is not implemented: use a model with "default" or "llama3"`, kind)
	}
	return r, cmp.Or(err, r.check())
}

// settingsOf returns the config.json of a model that came from none.
func settingsOf(c Config) map[string]any {
	f, fields := families[c.Architecture], c.fields()
	all := map[string]any{"model_type": c.Architecture}
	for field, key := range f.keys {
		all[key] = fields[field]
	}
	for key, values := range f.implemented {
		all[key] = json.RawMessage(values[0])
	}
	for _, key := range f.dropouts {
		all[key] = 0.0
	}
	if !c.llamaStyle() {
		return all
	}
	// Every version of transformers reads the older keys.
	all["tie_word_embeddings"], all["rope_theta"] = !c.UntiedHead, c.Rope.Theta
	if r := c.Rope; r.Factor != 0 {
		all["rope_scaling"] = map[string]any{
			"rope_type": "llama3", "factor": float(r.Factor), "low_freq_factor": float(r.LowFrequencyFactor),
			"high_freq_factor": float(r.HighFrequencyFactor), "original_max_position_embeddings": r.OriginalContext,
		}
	}
	return all
}

// float spells a number so that Python does not read an int, which transformers would refuse.
func float(x float64) json.Number { return json.Number(fmt.Sprintf("%#.17g", x)) }
