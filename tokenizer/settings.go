package tokenizer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/bpe"
	"github.com/octocoral-ml/octocoral/tokenizer/internal/chars"
	"github.com/octocoral-ml/octocoral/tokenizer/internal/split"
)

// settings is tokenizer_config.json, with special_tokens_map.json.
type settings struct {
	Class          string               `json:"tokenizer_class"`
	AddedTokens    map[int32]addedToken `json:"added_tokens_decoder"`
	AddPrefixSpace bool                 `json:"add_prefix_space"`
	AddBOS         bool                 `json:"add_bos_token"`
	AddEOS         bool                 `json:"add_eos_token"`
	ChatTemplate   json.RawMessage      `json:"chat_template"`
	Unicode        string               `json:"octocoral_unicode_version"` // see GPT2

	named  map[string]addedToken // by keys such as eos_token; empty where a file says null
	others []addedToken          // special tokens without a key
}

// namedTokens are in the order in which transformers adds them.
var namedTokens = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

const endOfText = "<|endoftext|>"

func readSettings(files folderFiles) (*settings, error) {
	s := &settings{named: map[string]addedToken{}}
	if err := files.decode(configFile, s); err != nil {
		return nil, err
	}
	for _, name := range []string{configFile, specialFile} {
		if name == specialFile && s.AddedTokens != nil {
			break // transformers takes it for a leftover
		}
		var fields map[string]json.RawMessage
		if err := files.decode(name, &fields); err != nil {
			return nil, err
		}
		if err := s.readSpecialTokens(fields); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return s, nil
}

func (s *settings) readSpecialTokens(fields map[string]json.RawMessage) error {
	for _, key := range namedTokens {
		if field, ok := fields[key]; ok {
			var token addedToken
			if err := json.Unmarshal(field, &token); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
			s.named[key] = token
		}
	}
	for _, key := range []string{"additional_special_tokens", "extra_special_tokens"} {
		var list []addedToken
		var byKey map[string]addedToken
		if field := fields[key]; field != nil && json.Unmarshal(field, &byKey) != nil {
			if err := json.Unmarshal(field, &list); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(byKey)) {
			s.named[name], list = byKey[name], append(list, byKey[name])
		}
		s.others = append(s.others, list...)
	}
	return nil
}

// family returns transformers' class without its endings, such as GPT2 or Qwen2.
func (s *settings) family() string {
	return cmp.Or(strings.TrimSuffix(strings.TrimSuffix(s.Class, "Fast"), "Tokenizer"), "GPT2")
}

// addDefaults names the special tokens that the class has unless it is told otherwise.
func (s *settings) addDefaults() {
	defaults := map[string][]string{
		"GPT2":  {"bos_token", "eos_token", "unk_token"},
		"Qwen2": {"eos_token", "unk_token", "pad_token"},
	}
	for _, key := range defaults[s.family()] {
		if _, ok := s.named[key]; !ok {
			s.named[key] = addedToken{Content: endOfText}
		}
	}
}

func (s *settings) id(key string, vocab map[string]int32) int32 {
	if id, ok := vocab[s.named[key].Content]; ok && s.named[key].Content != "" {
		return id
	}
	return bpe.None
}

func (s *settings) classes() *chars.Classes {
	if s.Unicode == "15" {
		return chars.Unicode15()
	}
	return chars.Unicode16()
}

// readVocabAndMerges is readJSON for the older files, which leave the stages to the class.
func (t *Tokenizer) readVocabAndMerges(files folderFiles, s *settings) (vocab map[string]int32, err error) {
	switch s.family() {
	case "GPT2":
		if s.AddPrefixSpace {
			t.steps = append(t.steps, split.PrefixSpace{})
		}
		t.steps = append(t.steps, split.NewScanner(split.GPT2Pattern, s.classes()))
	case "Qwen2":
		t.nfc, t.steps = true, []split.Step{split.NewScanner(split.QwenPattern, s.classes())}
		if s.AddPrefixSpace {
			t.steps = append(t.steps, split.PrefixSpace{})
		}
	default:
		return nil, unsupported("the class " + s.Class + " without a " + jsonFile)
	}
	if err := files.decode(vocabFile, &vocab); err != nil {
		return nil, err
	}
	lines := strings.FieldsFunc(string(files.text(mergesFile)), func(r rune) bool { return r == '\n' || r == '\r' })
	if err := t.setModel(&modelJSON{}, vocab, splitMerges(lines)); err != nil {
		return nil, fmt.Errorf("%s and %s: %w", vocabFile, mergesFile, err)
	}
	added, err := s.addedTokens(files)
	if err != nil {
		return nil, err
	}
	if err := t.addTokens(added, vocab); err != nil {
		return nil, err
	}
	if id := s.id("bos_token", vocab); s.AddBOS && id != bpe.None {
		t.prefix = []int32{id}
	}
	if id := s.id("eos_token", vocab); s.AddEOS && id != bpe.None {
		t.suffix = []int32{id}
	}
	return vocab, nil
}

// addedTokens lists the tokens that have ids, in their order, and then any other special ones.
func (s *settings) addedTokens(files folderFiles) (added []addedToken, err error) {
	var specials []addedToken
	for _, key := range namedTokens {
		specials = append(specials, s.named[key])
	}
	specials = append(specials, s.others...)
	special, listed := map[string]bool{}, map[string]bool{}
	for _, token := range specials {
		special[token.Content] = true
	}
	for id, token := range s.AddedTokens {
		token.ID = id
		added = append(added, token)
	}
	if s.AddedTokens == nil {
		var ids map[string]int32
		if err := files.decode(addedFile, &ids); err != nil {
			return nil, err
		}
		for content, id := range ids {
			added = append(added, addedToken{ID: id, Content: content, Normalized: !special[content]})
		}
	}
	slices.SortFunc(added, func(a, b addedToken) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Content, b.Content)) })
	for i, token := range added {
		added[i].Special, listed[token.Content] = token.Special || special[token.Content], true
	}
	for _, token := range specials {
		if !listed[token.Content] {
			token.Special, listed[token.Content] = true, true
			added = append(added, token)
		}
	}
	return added, nil
}
