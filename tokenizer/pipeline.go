package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/chars"
	"github.com/octocoral-ml/octocoral/tokenizer/internal/pattern"
	"github.com/octocoral-ml/octocoral/tokenizer/internal/split"
)

// tokenizerJSON is a tokenizer.json. Its truncation and padding are left out: they are
// what the last caller asked for, and transformers too turns them off.
type tokenizerJSON struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *stageJSON   `json:"normalizer"`
	PreTokenizer  *stageJSON   `json:"pre_tokenizer"`
	PostProcessor *stageJSON   `json:"post_processor"`
	Decoder       *stageJSON   `json:"decoder"`
	Model         modelJSON    `json:"model"`
}

// stageJSON has the fields of every stage that is supported.
type stageJSON struct {
	Type string `json:"type"`

	// Sequence has one of these.
	Normalizers   []*stageJSON `json:"normalizers"`
	PreTokenizers []*stageJSON `json:"pretokenizers"`
	Processors    []*stageJSON `json:"processors"`
	Decoders      []*stageJSON `json:"decoders"`

	AddPrefixSpace   bool  `json:"add_prefix_space"` // ByteLevel
	UseRegex         *bool `json:"use_regex"`
	IndividualDigits bool  `json:"individual_digits"` // Digits

	Pattern  struct{ Regex, String string } `json:"pattern"` // Split
	Behavior string                         `json:"behavior"`
	Invert   bool                           `json:"invert"`

	Single        []struct{ SpecialToken, Sequence *struct{ ID string } } `json:"single"` // TemplateProcessing
	SpecialTokens map[string]struct{ IDs []int32 }                        `json:"special_tokens"`
}

// flatten appends the stages with every Sequence opened.
func (s *stageJSON) flatten(stages []*stageJSON) []*stageJSON {
	if s == nil {
		return stages
	}
	if s.Type != "Sequence" {
		return append(stages, s)
	}
	for _, inner := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors, s.Decoders) {
		stages = inner.flatten(stages)
	}
	return stages
}

func unsupported(what string) error {
	return fmt.Errorf("%s is not supported, only byte-level BPE; tokenize the text with the model's own tools and use a token file", what)
}

// readJSON sets the stages from a tokenizer.json, and returns the id of each token by name.
func (t *Tokenizer) readJSON(data []byte, classes *chars.Classes) (vocab map[string]int32, err error) {
	var file tokenizerJSON
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	if err := file.Model.check(); err != nil {
		return nil, err
	}
	for _, stage := range file.Normalizer.flatten(nil) {
		if t.nfc = stage.Type == "NFC"; !t.nfc {
			return nil, unsupported("the normalizer " + stage.Type)
		}
	}
	if err := t.setSteps(file.PreTokenizer.flatten(nil), classes); err != nil {
		return nil, err
	}
	for _, stage := range file.Decoder.flatten(nil) {
		if stage.Type != "ByteLevel" {
			return nil, unsupported("the decoder " + stage.Type)
		}
	}
	if err := json.Unmarshal(file.Model.Vocab, &vocab); err != nil {
		return nil, fmt.Errorf("model.vocab: %w", err)
	}
	merges, err := file.Model.pairs()
	if err != nil {
		return nil, fmt.Errorf("model.merges: %w", err)
	}
	if err := t.setModel(&file.Model, vocab, merges); err != nil {
		return nil, err
	}
	if err := t.addTokens(file.AddedTokens, vocab); err != nil {
		return nil, err
	}
	return vocab, t.setPostProcessor(file.PostProcessor.flatten(nil))
}

func (t *Tokenizer) setSteps(stages []*stageJSON, classes *chars.Classes) error {
	if len(stages) > maxSteps {
		return fmt.Errorf("there are %d pre-tokenizers, and the limit is %d", len(stages), maxSteps)
	}
	byteLevel := false
	for _, stage := range stages {
		if byteLevel { // it would see the spelling of the bytes, not the text
			return unsupported("the pre-tokenizer " + stage.Type + " after ByteLevel")
		}
		switch stage.Type {
		case "ByteLevel":
			byteLevel = true
			if stage.AddPrefixSpace {
				t.steps = append(t.steps, split.PrefixSpace{})
			}
			if stage.UseRegex == nil || *stage.UseRegex {
				t.steps = append(t.steps, split.NewScanner(split.GPT2Pattern, classes))
			}
		case "Digits":
			t.steps = append(t.steps, split.Digits{Individual: stage.IndividualDigits})
		case "Split":
			step, err := stage.splitStep(classes)
			if err != nil {
				return err
			}
			t.steps = append(t.steps, step)
		default:
			return unsupported("the pre-tokenizer " + stage.Type)
		}
	}
	if !byteLevel {
		return unsupported("BPE without the pre-tokenizer ByteLevel")
	}
	return nil
}

func (s *stageJSON) splitStep(classes *chars.Classes) (split.Step, error) {
	if s.Pattern.String != "" {
		return split.Delimited(split.Literal(s.Pattern.String), s.Behavior, s.Invert)
	}
	// A scanner's matches leave no gaps, so removing the gaps also isolates the matches.
	if scanner := split.NewScanner(s.Pattern.Regex, classes); scanner != nil && (s.Behavior == "Isolated" || s.Behavior == "Removed" && s.Invert) {
		return scanner, nil
	}
	compiled, err := pattern.Compile(s.Pattern.Regex)
	if err != nil {
		return nil, fmt.Errorf("the Split pattern %.200q: %w", s.Pattern.Regex, err)
	}
	return split.Delimited(compiled.Matches, s.Behavior, s.Invert)
}

func (t *Tokenizer) setPostProcessor(stages []*stageJSON) error {
	templates := 0
	for _, stage := range stages {
		if stage.Type == "ByteLevel" { // it changes only offsets
			continue
		}
		if stage.Type != "TemplateProcessing" {
			return unsupported("the post-processor " + stage.Type)
		}
		if templates++; templates > 1 {
			return unsupported("a second TemplateProcessing")
		}
		if err := t.setFrame(stage); err != nil {
			return fmt.Errorf("the post-processor: %w", err)
		}
	}
	return nil
}

// setFrame sets the tokens that a TemplateProcessing puts around a single text.
func (t *Tokenizer) setFrame(stage *stageJSON) error {
	side, texts := &t.prefix, 0
	for _, piece := range stage.Single {
		if piece.SpecialToken == nil {
			side, texts = &t.suffix, texts+1
			continue
		}
		token, ok := stage.SpecialTokens[piece.SpecialToken.ID]
		if !ok || slices.ContainsFunc(token.IDs, func(id int32) bool { return id < 0 || int(id) >= t.Size() }) {
			return fmt.Errorf("%.40q has no id in the vocabulary", piece.SpecialToken.ID)
		}
		if *side = append(*side, token.IDs...); len(*side) > maxFrameTokens {
			return fmt.Errorf("it adds over %d tokens", maxFrameTokens)
		}
	}
	if texts != 1 {
		return errors.New("its template must hold the text once")
	}
	return nil
}
