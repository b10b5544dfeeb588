package recipe

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/octocoral-ml/octocoral/quant"
)

const (
	filePrefix = "@"
	// mostFileBytes is some 200 times what an indented recipe takes.
	mostFileBytes = 1 << 20
)

// fileText splits @FILE.json[:key=value...]. The path ends at its extension, as it may hold a colon.
var fileText = regexp.MustCompile(`(?is)^@\s*(.*?\.json)\s*(:.*)?$`)

// readFile returns the recipe that encoding/json wrote to a file.
func readFile(path string) (quant.Recipe, error) {
	file, err := os.Open(path)
	if err != nil {
		return quant.Recipe{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), mostFileBytes+1))
	if err != nil {
		return quant.Recipe{}, err
	} else if len(text) > mostFileBytes {
		return quant.Recipe{}, errors.New("the file is over the limit of 1 MiB: give the JSON of one quant.Recipe")
	}
	r, err := decode(text)
	if err != nil {
		return quant.Recipe{}, fmt.Errorf("the file is not the JSON of a quant.Recipe: %w", err)
	}
	return r, r.Validate()
}

// decode is strict, because a misspelt or missing field would quietly stand for FP32.
func decode(text []byte) (quant.Recipe, error) {
	var products struct{ Forward, InputGrad, WeightGrad *struct{ A, B *struct{} } }
	if err := json.Unmarshal(text, &products); err != nil {
		return quant.Recipe{}, err
	}
	var r quant.Recipe
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		return r, err
	}
	for _, p := range []*struct{ A, B *struct{} }{products.Forward, products.InputGrad, products.WeightGrad} {
		if p == nil || p.A == nil || p.B == nil {
			return r, errors.New("it needs Forward, InputGrad and WeightGrad, each with A and B")
		}
	}
	return r, nil
}

// digest hashes the settings that are not zero, so that a field added to quant.Recipe changes no digest.
func digest(r quant.Recipe) string {
	text, _ := json.Marshal(r) // a valid recipe has no NaN or Inf
	var tree any
	_ = json.Unmarshal(text, &tree)
	text, _ = json.Marshal(withoutZeros(tree))
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8])
}

// withoutZeros returns nil for a JSON value that holds nothing but zeros.
func withoutZeros(value any) any {
	if object, ok := value.(map[string]any); ok {
		for name, member := range object {
			if object[name] = withoutZeros(member); object[name] == nil {
				delete(object, name)
			}
		}
		if len(object) == 0 {
			return nil
		}
	} else if value == false || value == 0.0 {
		return nil
	}
	return value
}
