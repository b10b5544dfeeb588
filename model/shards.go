package model

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/checkpoint"
)

const (
	mostIndexBytes = 16 << 20
	mostShards     = 512
)

// shards is the open safetensors files of a folder, as one.
type shards struct {
	files  []*checkpoint.File
	holder map[string]*checkpoint.File // by tensor
	// path names them in errors.
	path string
}

// openShards prefers one file to an index, as transformers does.
func openShards(folder string) (s shards, err error) {
	s = shards{holder: map[string]*checkpoint.File{}, path: filepath.Join(folder, weightsFile)}
	names := []string{weightsFile}
	if _, err := os.Stat(s.path); errors.Is(err, fs.ErrNotExist) {
		s.path = filepath.Join(folder, indexFile)
		if names, err = readIndex(folder); errors.Is(err, fs.ErrNotExist) {
			return s, fmt.Errorf("%q has no %s or %s: PyTorch's .bin files and GGUF cannot be read, so save the model as safetensors", folder, weightsFile, indexFile)
		} else if err != nil {
			return s, err
		}
	}
	for _, name := range names {
		if err := s.add(filepath.Join(folder, name)); err != nil {
			return s, errors.Join(err, s.close())
		}
	}
	return s, nil
}

func (s *shards) add(path string) error {
	file, err := checkpoint.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s lists %s, which is missing: get that file too", s.path, filepath.Base(path))
	} else if err != nil {
		return err
	}
	s.files = append(s.files, file)
	for _, name := range file.Names() {
		if s.holder[name] != nil {
			return fmt.Errorf("%s repeats the tensor %.80q of another shard: use the files of one model", path, name)
		}
		s.holder[name] = file
	}
	return nil
}

func (s shards) has(name string) bool { return s.holder[name] != nil }

func (s shards) close() (err error) {
	for _, file := range s.files {
		err = errors.Join(err, file.Close())
	}
	return err
}

// readIndex returns the names of a folder's shards.
func readIndex(folder string) ([]string, error) {
	path := filepath.Join(folder, indexFile)
	text, err := readFile(path, mostIndexBytes)
	if err != nil {
		return nil, err
	}
	names, err := parseIndex(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return names, nil
}

func parseIndex(text []byte) ([]string, error) {
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := decodeJSON(text, &index); err != nil {
		return nil, err
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	if len(names) == 0 || len(names) > mostShards {
		return nil, fmt.Errorf("its weight_map lists %d files, but must list from 1 to %d: get the file again", len(names), mostShards)
	}
	for _, name := range names {
		if !filepath.IsLocal(name) || strings.ContainsAny(name, `/\`) || filepath.Ext(name) != ".safetensors" {
			return nil, fmt.Errorf("its weight_map lists %.80q, which is no safetensors file beside it: get the file again", name)
		}
	}
	return names, nil
}
