package tokenizer

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Save writes the tokenizer's files into folder, which it makes if need be, and removes
// those of any other tokenizer. A loaded tokenizer's files are written byte for byte, and
// folder may be the one they came from. Each file is replaced whole or not at all.
func (t *Tokenizer) Save(folder string) error {
	if err := t.files().save(folder); err != nil {
		return fmt.Errorf("tokenizer: saving: %w", err)
	}
	return nil
}

func (f folderFiles) save(folder string) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	// All are written before any is replaced, so that a full disk leaves the old tokenizer whole.
	partial := map[string]string{}
	for name, data := range f {
		partial[name] = filepath.Join(folder, "."+name+".partial-"+rand.Text())
		defer os.Remove(partial[name])
		if err := writeSynced(partial[name], data); err != nil {
			return err
		}
	}
	for name := range f {
		if err := os.Rename(partial[name], filepath.Join(folder, name)); err != nil {
			return err
		}
	}
	for _, name := range Files() {
		if !f.has(name) {
			if err := os.Remove(filepath.Join(folder, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

func writeSynced(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}
