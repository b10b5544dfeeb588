package model

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"

	"github.com/octocoral-ml/octocoral/model/internal/hub"
	"github.com/octocoral-ml/octocoral/tokenizer"
)

// vocabulary is what a folder says about its tokens.
type vocabulary struct {
	// files are kept as they are, so that even a tokenizer that we refuse is saved with its model.
	files map[string][]byte
	load  func() (*tokenizer.Tokenizer, error)
	// ends are the eos_token_id of config.json and generation_config.json.
	ends []int32
	// borrowed says that the folder is not the model's.
	borrowed bool
}

func vocabularyFiles() []string { return append(tokenizer.Files(), generationFile) }

// readVocabulary reads the files, but parses no tokenizer until one is needed.
func readVocabulary(folder string, config settings) (*vocabulary, error) {
	const mostBytes = 256 << 20
	v := &vocabulary{files: map[string][]byte{}, ends: config.endTokens()}
	v.load = sync.OnceValues(func() (*tokenizer.Tokenizer, error) { return tokenizer.Load(folder) })
	for _, name := range vocabularyFiles() {
		content, err := readFile(filepath.Join(folder, name), mostBytes)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		v.files[name] = content
	}
	if content, ok := v.files[generationFile]; ok {
		var generation settings
		if err := decodeJSON(content, &generation); err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Join(folder, generationFile), err)
		}
		v.ends = append(v.ends, generation.endTokens()...)
	}
	return v, nil
}

// endTokens reads eos_token_id, which is a number or a list. Any other value names no token.
func (s settings) endTokens() []int32 {
	var one *int32
	if json.Unmarshal(s["eos_token_id"], &one) == nil && one != nil {
		return []int32{*one}
	}
	var several []int32
	if json.Unmarshal(s["eos_token_id"], &several) != nil {
		return nil
	}
	return several
}

func borrowVocabulary(ctx context.Context, options FindOptions) (v *vocabulary, err error) {
	folder := options.Tokenizer
	switch {
	case isFolder(folder):
	case hub.IsName(folder):
		if folder, err = downloadTokenizer(ctx, folder, options); err != nil {
			return nil, err
		}
	default:
		return nil, fmt.Errorf("unknown tokenizer %q: use a folder that holds tokenizer.json, or a name on the hub such as OWNER/MODEL", folder)
	}
	if v, err = readVocabulary(folder, nil); err != nil {
		return nil, err
	}
	v.borrowed, v.ends = true, nil
	delete(v.files, generationFile)
	_, err = v.load()
	return v, err
}

// HasTokenizer reports whether the source has tokenizer files, even of a kind that is refused.
func (s Source) HasTokenizer() bool {
	if s.vocabulary == nil {
		return false
	}
	_, err := s.vocabulary.load()
	return !errors.Is(err, tokenizer.ErrNoFiles)
}

// Tokenizer returns the model's own. Without one, a vocabulary of 256 reads bytes, and GPT-2 or an
// untrained model takes OpenAI's vocabulary if it has room. Otherwise the error is [tokenizer.ErrNoFiles].
func (s Source) Tokenizer() (*tokenizer.Tokenizer, error) {
	const gpt2Tokens = 50257
	switch size := s.Config.Vocabulary; {
	case s.HasTokenizer():
		t, err := s.vocabulary.load()
		if err == nil && s.vocabulary.borrowed && t.Size() > size {
			return nil, fmt.Errorf("the tokenizer has %d tokens, but the model's vocabulary only %d: use one that fits", t.Size(), size)
		}
		return t, err
	case size == 256:
		return tokenizer.Bytes(), nil
	case s.Folder != "" && (s.Config.llamaStyle() || size < gpt2Tokens):
		return nil, fmt.Errorf("no tokenizer fits the vocabulary of %d in %q: %w", size, s.Folder, tokenizer.ErrNoFiles)
	case size < gpt2Tokens:
		return nil, fmt.Errorf("no tokenizer fits a vocabulary of %d, which is neither 256 (bytes) nor at least %d (GPT-2): %w", size, gpt2Tokens, tokenizer.ErrNoFiles)
	}
	return tokenizer.GPT2(), nil
}

// EndTokens returns those that end a text: the tokenizer's first, and then the folder's eos_token_id.
func (s Source) EndTokens() (ends []int32) {
	t, err := s.Tokenizer()
	if err == nil {
		if id, ok := t.EOS(); ok {
			ends = append(ends, id)
		}
	}
	// A built-in tokenizer knows its own end, whatever config.json says.
	if s.vocabulary != nil && (err != nil || s.HasTokenizer()) {
		ends = append(ends, s.vocabulary.ends...)
	}
	return slices.DeleteFunc(slices.Compact(ends), func(id int32) bool { return id < 0 || int(id) >= s.Config.Vocabulary })
}
