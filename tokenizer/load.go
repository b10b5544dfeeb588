package tokenizer

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// Limits on what Load takes. The largest published tokenizers need a quarter of each, or less.
const (
	maxFileBytes       = 256 << 20
	maxTokens          = 1 << 22
	maxAddedTokenBytes = 1 << 10
	maxAddedBytes      = 4 << 20
	maxSteps           = 32
	maxFrameTokens     = 1 << 10
)

const (
	jsonFile     = "tokenizer.json"
	configFile   = "tokenizer_config.json"
	specialFile  = "special_tokens_map.json"
	addedFile    = "added_tokens.json"
	vocabFile    = "vocab.json"
	mergesFile   = "merges.txt"
	templateFile = "chat_template.jinja"
)

// foreignFiles hold vocabularies of other kinds.
var foreignFiles = []struct{ name, kind string }{
	{"tokenizer.model", "SentencePiece or tiktoken"},
	{"spiece.model", "SentencePiece"},
	{"sentencepiece.bpe.model", "SentencePiece"},
	{"vocab.txt", "WordPiece"},
	{"tekken.json", "Tekken"},
	{"qwen.tiktoken", "tiktoken"},
}

// ErrNoFiles is in Load's error where the folder has no tokenizer of any kind.
var ErrNoFiles = errors.New("no tokenizer files")

// Files returns the names of the tokenizer files that a model's folder may hold,
// those of unsupported kinds included.
func Files() []string {
	names := []string{jsonFile, configFile, specialFile, addedFile, vocabFile, mergesFile, templateFile, "chat_template.json"}
	for _, file := range foreignFiles {
		names = append(names, file.name)
	}
	return names
}

// Load reads the byte-level BPE tokenizer of a Hugging Face model's folder, from
// tokenizer.json or else from vocab.json and merges.txt. Any other kind is refused by
// name. A file may have 256 MiB, and ids must be below 2²².
func Load(folder string) (*Tokenizer, error) {
	files, err := readFolder(folder)
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	t, err := fromFiles(files, modelType(folder))
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %s: %w", folder, err)
	}
	return t, nil
}

// folderFiles has the content of each file by name.
type folderFiles map[string][]byte

func readFolder(folder string) (folderFiles, error) {
	if _, err := os.Stat(folder); err != nil {
		return nil, err
	}
	files := folderFiles{}
	for _, name := range Files() {
		if data, err := readFile(filepath.Join(folder, name)); err == nil {
			files[name] = data
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}

func readFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		if _, err := os.Lstat(path); err == nil { // as in a copy of a folder of the hub's cache
			return nil, fmt.Errorf("%s is a link to a missing file; copy the folder with cp -L", path)
		}
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	case info.Size() > maxFileBytes:
		return nil, fmt.Errorf("%s has %d bytes, and the limit is %d", path, info.Size(), maxFileBytes)
	}
	return os.ReadFile(path)
}

// modelType returns what config.json says, if it can be read. It stands in for a missing tokenizer_class.
func modelType(folder string) string {
	var config struct {
		ModelType string `json:"model_type"`
	}
	data, _ := readFile(filepath.Join(folder, "config.json"))
	_ = folderFiles{"": data}.decode("", &config) // its faults are for the model's loader to report
	return config.ModelType
}

func (f folderFiles) has(name string) bool { return f[name] != nil }

func (f folderFiles) text(name string) []byte { return bytes.TrimPrefix(f[name], []byte("\uFEFF")) }

// decode leaves value as it is if there is no such file.
func (f folderFiles) decode(name string, value any) error {
	if !f.has(name) {
		return nil
	}
	if err := json.Unmarshal(f.text(name), value); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// check makes sure that there is a vocabulary to read.
func (f folderFiles) check() error {
	for _, name := range []string{jsonFile, vocabFile, mergesFile} {
		if bytes.HasPrefix(f[name], []byte("version https://git-lfs")) {
			return fmt.Errorf("%s is a Git LFS pointer; run git lfs pull", name)
		}
		if f.has(jsonFile) {
			return nil
		}
	}
	if f.has(vocabFile) && f.has(mergesFile) {
		return nil
	}
	for _, file := range foreignFiles {
		if f.has(file.name) {
			return unsupported(fmt.Sprintf("%s (%s) without a %s", file.name, file.kind, jsonFile))
		}
	}
	for _, name := range Files() {
		if f.has(name) {
			return fmt.Errorf("there is %s, but neither %s nor both %s and %s; copy them from the model", name, jsonFile, vocabFile, mergesFile)
		}
	}
	return ErrNoFiles
}

func fromFiles(files folderFiles, modelType string) (*Tokenizer, error) {
	if err := files.check(); err != nil {
		return nil, err
	}
	s, err := readSettings(files)
	if err != nil {
		return nil, err
	}
	if s.Class == "" && strings.HasPrefix(modelType, "qwen") {
		s.Class = "Qwen2Tokenizer"
	}
	if s.Class == "" && !files.has(jsonFile) && modelType != "" && modelType != "gpt2" {
		return nil, fmt.Errorf("%s does not say how the model_type %s splits text; add its %s, or a tokenizer_class in %s",
			vocabFile, modelType, jsonFile, configFile)
	}
	s.addDefaults()
	t := &Tokenizer{files: func() folderFiles { return files }}
	t.checksum = sync.OnceValue(func() string { return files.checksum(s.Class) })
	var vocab map[string]int32
	if files.has(jsonFile) {
		if vocab, err = t.readJSON(files.text(jsonFile), s.classes()); err != nil {
			return nil, fmt.Errorf("%s: %w", jsonFile, err)
		}
	} else if vocab, err = t.readVocabAndMerges(files, s); err != nil {
		return nil, err
	}
	t.bos, t.eos = s.id("bos_token", vocab), s.id("eos_token", vocab)
	t.chat = newChatTemplate(files, s)
	return t, nil
}

// checksum covers the files that are read, and the class, which config.json may imply.
func (f folderFiles) checksum(class string) string {
	const revision = 1 // raise it whenever the same files come to give other ids
	names := []string{configFile, specialFile, templateFile, jsonFile}
	if !f.has(jsonFile) {
		names = append(names, vocabFile, mergesFile, addedFile)
	}
	digest := sha256.New()
	fmt.Fprintln(digest, revision, class)
	for _, name := range names {
		fmt.Fprintln(digest, name, f.has(name), len(f[name]))
		digest.Write(f[name])
	}
	return hex.EncodeToString(digest.Sum(nil))
}
