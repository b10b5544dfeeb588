package model

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/internal/numeric"
)

// The head is the one tensor whose name never has a prefix.
const (
	headLayer = "lm_head"
	headName  = headLayer + ".weight"
)

// constants matches the causal masks and the frequencies that older files keep.
var constants = regexp.MustCompile(`\.attn\.(masked_)?bias$|(^|\.)rotary_emb\.inv_freq$`)

// layout is how a file stores an architecture's weights.
type layout struct {
	prefix string
	// conv1D says that a linear layer's matrix is stored (in, out), as in GPT-2. Ours is (out, in).
	conv1D bool
}

func layoutOf(c Config) layout { return layout{families[c.Architecture].prefix, !c.llamaStyle()} }

func (l layout) nameOf(p part) string {
	if p.name == headName {
		return headName
	}
	return l.prefix + p.name
}

func (l layout) transposes(w weight) bool { return l.conv1D && w.role == linearMatrix }

func (l layout) shapeOf(w weight, p part) []int {
	switch {
	case w.role == vector:
		return []int{p.rows}
	case l.transposes(w):
		return []int{w.cols, p.rows}
	}
	return []int{p.rows, w.cols}
}

// storedWeights is open files that have been checked against a Config.
type storedWeights struct {
	shards
	layout
	packing Format
	// tiedTable is the token table's name, where the head is the same matrix. A file has either name or both.
	tiedTable string
}

func (s Source) openWeights() (storedWeights, error) {
	files, err := openShards(s.Folder)
	if err != nil {
		return storedWeights{}, err
	}
	c := s.Config.withDefaults()
	stored, weights := storedWeights{shards: files, layout: layoutOf(c), packing: s.Packing}, c.weights()
	if !slices.ContainsFunc(slices.Collect(maps.Keys(files.holder)), func(name string) bool { return strings.HasPrefix(name, stored.prefix) }) {
		stored.prefix = ""
	}
	if !c.UntiedHead {
		stored.tiedTable = stored.nameOf(weights[0].parts[0])
	}
	if err := stored.check(weights); err != nil {
		return stored, errors.Join(fmt.Errorf("%s does not fit its %s: %w: use the files of one model", files.path, configFile, err), files.close())
	}
	return stored, nil
}

// locate returns the name under which a part is stored, less any suffix that packing adds.
func (s storedWeights) locate(p part) string {
	name := s.nameOf(p)
	if name == s.tiedTable && !s.has(name) && !s.isPacked(name) && s.has(headName) {
		return headName
	}
	return name
}

func (s storedWeights) check(weights []weight) error {
	known := map[string]bool{headName: true}
	for _, w := range weights {
		for _, p := range w.parts {
			for _, want := range s.expected(s.locate(p), s.shapeOf(w, p)) {
				if err := s.checkTensor(want); err != nil {
					return fmt.Errorf("%s %w", strings.TrimPrefix(want.Name, s.prefix), err)
				}
				known[want.Name] = true
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.holder)) {
		if !known[name] && !constants.MatchString(name) {
			return fmt.Errorf("%.80q is no part of the model", strings.TrimPrefix(name, s.prefix))
		}
	}
	return s.checkTied()
}

// expected describes the tensors that stand for one of that shape. No DType is any of F32, F16 and BF16.
func (s storedWeights) expected(name string, shape []int) []checkpoint.Tensor {
	if len(shape) == 2 && s.isPacked(name) {
		return packedTensors(s.packing, name, shape[0], shape[1])
	}
	return []checkpoint.Tensor{{Name: name, Shape: shape}}
}

func (s storedWeights) checkTensor(want checkpoint.Tensor) error {
	if !s.has(want.Name) {
		return errors.New("is missing")
	}
	switch info, _ := s.holder[want.Name].Info(want.Name); {
	case !slices.Equal(info.Shape, want.Shape):
		return fmt.Errorf("has shape %v, not %v", info.Shape, want.Shape)
	case want.DType != "" && info.DType != want.DType:
		return fmt.Errorf("is %s, not %s", info.DType, want.DType)
	case want.DType == "" && info.DType != checkpoint.F32 && info.DType != checkpoint.F16 && info.DType != checkpoint.BF16:
		return fmt.Errorf("is %s, not F32, F16 or BF16", info.DType)
	}
	return nil
}

// checkTied refuses a head of its own, which would be dropped without a word.
func (s storedWeights) checkTied() error {
	if !s.has(headName) || !s.has(s.tiedTable) {
		return nil
	}
	head, headErr := s.floats(headName)
	table, tableErr := s.floats(s.tiedTable)
	if err := cmp.Or(headErr, tableErr); err != nil || slices.Equal(head, table) {
		return err
	}
	if s.conv1D {
		return fmt.Errorf("%s differs from the token table, and an untied head is not implemented for GPT-2", headName)
	}
	return fmt.Errorf("%s differs from the token table, but an untied head needs tie_word_embeddings = false", headName)
}

func (s storedWeights) floats(name string) ([]float32, error) { return s.holder[name].Float32(name) }

// values returns a weight's parts end to end, each as it is laid out in the file.
func (s storedWeights) values(w weight) (all []float32, err error) {
	for _, p := range w.parts {
		var values []float32
		if name := s.locate(p); w.role != vector && s.isPacked(name) {
			values, err = s.unpack(name, p.rows, w.cols)
		} else {
			values, err = s.floats(name)
		}
		if err != nil || len(w.parts) == 1 {
			return values, err
		}
		all = append(all, values...)
	}
	return all, nil
}

// read returns a weight in our layout.
func (s storedWeights) read(w weight) ([]float32, error) {
	values, err := s.values(w)
	if err == nil && s.transposes(w) {
		values = numeric.Transpose(values, w.cols, w.rows())
	}
	return values, err
}

func (s Source) loadInto(m *Model) error {
	stored, err := s.openWeights()
	if err != nil {
		return err
	}
	defer stored.close()
	params := m.paramsByName()
	for _, w := range s.Config.weights() {
		values, err := stored.read(w)
		if err != nil {
			return err
		}
		if err := params[w.name].Write(values); err != nil {
			return err
		}
	}
	return nil
}

// Checksum tells a folder's weights from others, however its files store them.
// It is "" for an untrained model, whose weights the seed decides.
func (s Source) Checksum() (string, error) {
	if s.Folder == "" {
		return "", nil
	}
	stored, err := s.openWeights()
	if err != nil {
		return "", err
	}
	defer stored.close()
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	for _, w := range s.Config.weights() {
		values, err := stored.values(w)
		if err != nil {
			return "", err
		}
		sum.Write(checkpoint.FromFloat32(w.name, values).Data)
	}
	return fmt.Sprintf("CRC-32C %08x", sum.Sum32()), nil
}
