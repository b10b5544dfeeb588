package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The files of a model in Hugging Face's layout, beside its tokenizer's.
const (
	configFile     = "config.json"
	generationFile = "generation_config.json"
	weightsFile    = "model.safetensors"
	indexFile      = "model.safetensors.index.json"
)

// Files returns the name of every file that [Model.Save] may write or remove, but for shards.
func Files() []string {
	return append([]string{configFile, weightsFile, indexFile}, vocabularyFiles()...)
}

func readFile(path string, mostBytes int64) ([]byte, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > mostBytes:
		return nil, fmt.Errorf("%s is oversized or is no plain file: it may take at most %d MiB; get the file again", path, mostBytes>>20)
	}
	return os.ReadFile(path)
}

func decodeJSON(text []byte, object any) error {
	// An editor may have added a byte-order mark, or saved UTF-16.
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), text)
	if err == nil {
		err = json.Unmarshal(text, object)
	}
	if err != nil {
		return fmt.Errorf("truncated or corrupt, as it is not one JSON object (%w): get the file again", err)
	}
	return nil
}

// replaceFile leaves path with all of its old content, or all of the new.
func replaceFile(path string, content []byte) error {
	file, err := os.Create(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".partial"))
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = cmp.Or(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), path)
}
