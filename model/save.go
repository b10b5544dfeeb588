package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/numeric"
	"github.com/octocoral-ml/octocoral/quant"
	"github.com/octocoral-ml/octocoral/tokenizer"
)

// Format is how a file stores weights.
type Format string

// The formats. FP8 and NVFP4 pack the linear layers of a Llama-style model as vLLM and
// transformers read them, and keep the rest in BF16.
const (
	FP32 Format = "fp32"
	BF16 Format = "bf16"
	// FP8 is E4M3, with a scale for each row.
	FP8 Format = "fp8"
	// NVFP4 is E2M1, with an E4M3 scale for each 16 values of a row.
	NVFP4 Format = "nvfp4"
)

// SaveOptions configure [Model.Save].
type SaveOptions struct {
	// Format is FP32 by default.
	Format Format
	// PackHead packs the token table and the head too. Only this package reads such a folder.
	PackHead bool
	// NoTokenizer saves none, as for a model that learnt from tokens of an unknown vocabulary.
	NoTokenizer bool
}

// Check returns the error that saving a model of that shape would, before any is built.
func (o SaveOptions) Check(c Config) error {
	format := cmp.Or(o.Format, FP32)
	_, packs := schemes[format]
	switch {
	case !packs && format != FP32 && format != BF16:
		return fmt.Errorf("unknown format %q: use fp32, bf16, fp8 or nvfp4", format)
	case !packs && o.PackHead:
		return fmt.Errorf("%s packs nothing, so it cannot pack the head: use fp8 or nvfp4", format)
	case packs && !c.llamaStyle():
		return fmt.Errorf("%s is for Llama-style models, since transformers and vLLM pass over GPT-2's packed layers: use bf16", format)
	}
	for _, w := range c.weights() {
		if format == NVFP4 && o.packs(w) && w.cols%nvfp4Block != 0 {
			return fmt.Errorf("nvfp4 takes blocks of %d, but %s has rows of %d: use fp8", nvfp4Block, w.name, w.cols)
		}
	}
	return nil
}

func (o SaveOptions) packs(w weight) bool {
	return (o.Format == FP8 || o.Format == NVFP4) && (w.role == linearMatrix || w.role == table && o.PackHead)
}

// Save writes the model and its tokenizer into a folder, which it creates if need be, in
// Hugging Face's layout. It replaces any model there, a file at a time, each of them whole.
// The settings of a loaded model stay as they were, its special tokens among them.
func (m *Model) Save(folder string, options SaveOptions) error {
	options.Format = cmp.Or(options.Format, FP32)
	if err := options.Check(m.config); err != nil {
		return err
	}
	// The source's tokenizer is read now, as its folder may be this one.
	t, err := m.Tokenizer()
	if options.NoTokenizer || errors.Is(err, tokenizer.ErrNoFiles) {
		t = nil
	}
	tensors, err := m.tensors(options)
	if err != nil {
		return err
	}
	config, err := json.MarshalIndent(m.settings(options, t), "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	if err := checkpoint.Write(filepath.Join(folder, weightsFile), tensors, map[string]string{"format": "pt"}); err != nil {
		return err
	}
	if err := replaceFile(filepath.Join(folder, configFile), append(config, '\n')); err != nil {
		return err
	}
	return cmp.Or(m.saveVocabulary(folder, options, t), removeShards(folder))
}

// tensors reads a plain weight only when its turn comes, so that one is in memory at a time.
func (m *Model) tensors(options SaveOptions) (all []checkpoint.Tensor, err error) {
	l, params := layoutOf(m.config), m.paramsByName()
	dtype, format := checkpoint.BF16, quant.BF16
	if options.Format == FP32 {
		dtype, format = checkpoint.F32, quant.FP32
	}
	for _, w := range m.config.weights() {
		if options.packs(w) {
			values, err := params[w.name].Read()
			if err != nil {
				return nil, err
			}
			packed, err := pack(options.Format, l, w, values)
			if err != nil {
				return nil, err
			}
			all = append(all, packed...)
			continue
		}
		end := 0
		for _, p := range w.parts {
			from, to := end, end+p.rows*max(w.cols, 1)
			end = to
			all = append(all, checkpoint.Tensor{Name: l.nameOf(p), DType: dtype, Shape: l.shapeOf(w, p), Load: func() ([]byte, error) {
				values, err := params[w.name].Read()
				if err != nil {
					return nil, err
				}
				if values = values[from:to]; l.transposes(w) {
					values = numeric.Transpose(values, p.rows, w.cols)
				}
				return encode(values, format), nil
			}})
		}
	}
	return all, nil
}

// settings returns config.json's. t is the tokenizer that is saved with them, if it can be read.
func (m *Model) settings(options SaveOptions, t *tokenizer.Tokenizer) map[string]any {
	all, s := map[string]any{}, m.source
	for key, value := range s.settings {
		all[key] = value
	}
	if s.settings == nil {
		all = settingsOf(m.config)
		all["bos_token_id"], all["eos_token_id"] = nil, nil
	}
	// A folder's own special tokens stay. Those of any other tokenizer must replace them.
	if t != nil && (!s.HasTokenizer() || s.vocabulary.borrowed) {
		all["bos_token_id"], all["eos_token_id"] = optional(t.BOS()), optional(t.EOS())
	}
	dtype := "bfloat16"
	if options.Format == FP32 {
		dtype = "float32"
	}
	all["architectures"], all["model_type"] = []string{families[m.config.Architecture].class}, m.config.Architecture
	all["dtype"], all["torch_dtype"] = dtype, dtype
	if delete(all, packingKey); schemes[options.Format].name != "" {
		all[packingKey] = packingSettings(options.Format, options.PackHead)
	}
	return all
}

func optional(id int32, ok bool) *int32 {
	if !ok {
		return nil
	}
	return &id
}

// saveVocabulary leaves no file of another model's tokenizer.
func (m *Model) saveVocabulary(folder string, options SaveOptions, t *tokenizer.Tokenizer) error {
	var files map[string][]byte
	own := m.source.HasTokenizer() && !options.NoTokenizer
	if own {
		files = m.source.vocabulary.files
	}
	for _, name := range vocabularyFiles() {
		var err error
		if content, ok := files[name]; ok {
			err = replaceFile(filepath.Join(folder, name), content)
		} else {
			err = remove(filepath.Join(folder, name))
		}
		if err != nil {
			return err
		}
	}
	if own || t == nil {
		return nil
	}
	return t.Save(folder)
}

// removeShards removes the weights that the one file has replaced, which some loaders would read too.
func removeShards(folder string) error {
	names, _ := readIndex(folder) // an index that cannot be read names none
	for _, name := range append(names, indexFile) {
		if name == weightsFile {
			continue
		}
		if err := remove(filepath.Join(folder, name)); err != nil {
			return err
		}
	}
	return nil
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
