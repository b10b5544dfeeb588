package survey

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/octocoral-ml/octocoral/checkpoint"
)

// The names of weights that transformers stores as (in, out).
var (
	conv1D  = regexp.MustCompile(`(^|\.)(c_attn|q_attn|c_proj|c_fc)\.weight$`)
	experts = regexp.MustCompile(`(^|\.)experts\.(gate_up_proj|down_proj|fc[12]\.weight)$`)
)

// storedInByOut is keyed by config.json's model_type.
var storedInByOut = map[string]*regexp.Regexp{
	"gpt2": conv1D, "openai-gpt": conv1D, "imagegpt": conv1D, "decision_transformer": conv1D,
	"gpt_oss": experts, "llama4": experts, "llama4_text": experts, "aria": experts, "aria_text": experts,
}

// contractsFirst returns a test of whether a tensor's blocks run along its matrices' first axis.
func (o Options) contractsFirst(file *checkpoint.File) (func(name string) bool, error) {
	switch axis := strings.ToLower(strings.TrimSpace(o.Axis)); axis {
	case "first", "last":
		return func(string) bool { return axis == "first" }, nil
	case "":
	default:
		return nil, fmt.Errorf("unknown --axis %q: use last or first", o.Axis)
	}
	config := filepath.Join(filepath.Dir(o.File), "config.json")
	kind, err := modelType(config)
	if err != nil {
		return nil, fmt.Errorf("%s should say how the matrices are stored, but cannot be read (%w): get it again, or give --axis", config, err)
	}
	// A trainer's checkpoint beside the model may have the same names, but (out, in).
	outByIn := func(name string) bool {
		info, _ := file.Info(name)
		return strings.HasSuffix(name, "attn.c_attn.weight") && len(info.Shape) == 2 && info.Shape[0] > info.Shape[1]
	}
	if names := storedInByOut[kind]; names != nil && !slices.ContainsFunc(file.Names(), outByIn) {
		return names.MatchString, nil
	}
	return func(string) bool { return false }, nil
}

// nonFinite matches the numbers that Python writes though JSON has none, as in Mamba-2's config.json.
var nonFinite = regexp.MustCompile(`\b(NaN|Infinity)\b`)

// modelType returns "" if there is no such file.
func modelType(path string) (string, error) {
	const mostBytes = 64 << 20
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err == nil && (!info.Mode().IsRegular() || info.Size() > mostBytes):
		return "", errors.New("it is no plain file of at most 64 MiB")
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	// An editor may have added a byte-order mark, or saved UTF-16.
	text, err := io.ReadAll(transform.NewReader(file, unicode.BOMOverride(encoding.Nop.NewDecoder())))
	if err != nil {
		return "", err
	}
	var config struct {
		ModelType string `json:"model_type"`
	}
	err = json.Unmarshal(nonFinite.ReplaceAll(text, []byte("0")), &config)
	return config.ModelType, err
}

// transpose returns the (cols, rows) transpose of a (rows, cols) matrix.
func transpose(matrix []float32, rows, cols int) []float32 {
	transposed := make([]float32, len(matrix))
	for i, value := range matrix {
		transposed[i%cols*rows+i/cols] = value
	}
	return transposed
}
