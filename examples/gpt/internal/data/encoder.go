package data

import (
	"errors"
	"fmt"
	"slices"

	"github.com/octocoral-ml/octocoral/tokenizer"
)

// encoder turns text and records into a model's tokens. It is safe for concurrent use.
type encoder struct {
	Options
	tokenizer *tokenizer.Tokenizer
	// start comes before each document, end after a record, and betweenFiles after a text.
	start, end, betweenFiles []int32
}

func newEncoder(options Options) (e *encoder, err error) {
	if options.Version1 {
		options.Tokenizer, options.Ends = nil, nil
	}
	e = &encoder{Options: options}
	if options.Tokenizer != nil {
		e.tokenizer, err = options.Tokenizer()
	} else {
		e.tokenizer, err = byVocabulary(options.Vocabulary)
	}
	if err != nil {
		return nil, err
	}
	isBytes := e.tokenizer.Size() == 256
	end, hasEnd := e.tokenizer.EOS()
	if options.Ends != nil && !isBytes {
		if ends := options.Ends(); len(ends) > 0 {
			end, hasEnd = ends[0], true
		}
	}
	e.start, e.end = leading(e.tokenizer), e.tokenizer.Append(nil, "\n")
	if hasEnd {
		if end < 0 || int(end) >= options.Vocabulary {
			return nil, fmt.Errorf("the model's end token, %d, is outside its vocabulary of %d: mend eos_token_id in config.json", end, options.Vocabulary)
		}
		e.end, e.betweenFiles = []int32{end}, []int32{end}
	}
	return e, nil
}

// leading returns what the post-processor puts before a text, such as Llama 3's BOS.
func leading(t *tokenizer.Tokenizer) []int32 {
	with, without := t.Encode("a"), t.Append(nil, "a")
	if len(without) == 0 {
		return nil
	}
	return with[:max(slices.Index(with, without[0]), 0)]
}

// item is a stretch of plain text, a record as JSON, or a record's columns.
type item struct {
	place
	text           string
	columns        map[string]any
	size           int // of the columns
	startsDocument bool
	odd            bool // its file is not UTF-8
}

// batch is the items that one core takes at a time, and then their tokens.
type batch struct {
	items []item
	done  chan struct{}
	err   error

	tokens []int32
	// lead counts the first tokens that only part these from the document before.
	lead int
	// plain and masked are the first item that gave tokens of that sort, if any did.
	plain, masked place
	odd           []*source // not UTF-8
	untemplated   bool      // it has a prompt and a completion that are strings
}

func (e *encoder) encodeBatch(b *batch) {
	defer close(b.done)
	for _, it := range b.items {
		before := len(b.tokens)
		err := e.encodeItem(b, it)
		for _, token := range b.tokens[before:] {
			if id := int(token &^ flags); id >= e.Vocabulary {
				err = fmt.Errorf("gives the token %d, beyond the model's vocabulary of %d: use the tokenizer that belongs to the model", id, e.Vocabulary)
				break
			}
		}
		if err != nil {
			b.err = fmt.Errorf("%v %w", it.place, err)
			return
		}
		if len(b.tokens) == before {
			continue
		}
		if first := b.firstOfSort(b.tokens[before]&startFlag != 0); first.source == nil {
			*first = it.place
		}
	}
}

func (b *batch) firstOfSort(masked bool) *place {
	if masked {
		return &b.masked
	}
	return &b.plain
}

func (e *encoder) encodeItem(b *batch, it item) (err error) {
	if it.source.kind == plainText {
		if it.odd {
			b.odd = append(b.odd, it.source)
		}
		if it.startsDocument {
			e.startDocument(b, e.betweenFiles)
		}
		b.tokens, err = e.appendText(b.tokens, it.text)
		return err
	}
	if it.columns == nil {
		if it.columns, err = parseJSON(it.text); err != nil {
			return err
		}
	}
	r, err := newRecord(it.columns)
	switch {
	case err != nil:
		return err
	case r.messages != nil:
		return e.addConversation(b, r)
	case r.completion != nil:
		return e.addCompletion(b, r)
	case r.text != "":
		e.startDocument(b, e.end)
		b.tokens = e.tokenizer.Append(b.tokens, r.text)
	}
	return nil
}

func (e *encoder) startDocument(b *batch, separator []int32) {
	if len(b.tokens) == 0 {
		b.lead = len(separator)
	}
	b.tokens = append(append(b.tokens, separator...), e.start...)
}

func (e *encoder) appendText(tokens []int32, text string) ([]int32, error) {
	if e.Version1 && e.Vocabulary > endOfText {
		return appendVersion1(tokens, text)
	}
	return e.tokenizer.Append(tokens, text), nil
}

// addCompletion encodes the two strings as one, as TRL does. A token that spans both, as
// where the prompt ends in a space, is the completion's.
func (e *encoder) addCompletion(b *batch, r record) error {
	prompt, ids := e.tokenizer.Append(slices.Clone(e.start), r.text), e.tokenizer.Append(slices.Clone(e.start), r.text+*r.completion)
	shared := 0
	for shared < min(len(prompt), len(ids)) && prompt[shared] == ids[shared] {
		shared++
	}
	if last := len(ids) - len(e.end); last < shared || !slices.Equal(ids[last:], e.end) {
		ids = append(ids, e.end...)
	}
	reply := make([]bool, len(ids))
	for i := shared; i < len(ids); i++ {
		reply[i] = true
	}
	b.untemplated = true
	return b.addExample(ids, reply)
}

func (e *encoder) addConversation(b *batch, r record) error {
	if !e.tokenizer.HasTemplate() {
		return errors.New(`is a conversation, but the model has no chat template: use its instruct version, put a chat_template.jinja in its folder, or give "prompt" and "completion" as strings`)
	}
	ids, reply, err := e.tokenizer.EncodeChat(r.messages)
	if err != nil {
		return fmt.Errorf("does not suit the model's chat template: %w", err)
	}
	if slices.Contains(r.trained, false) && !keepReplies(reply, r.trained) {
		return errors.New(`has replies that the model's chat template does not keep apart, so the last cannot be trained on alone: write it as "messages"`)
	}
	return b.addExample(ids, reply)
}

// keepReplies clears the runs of a mask that are not to be trained on, and reports
// whether there is one run for each reply.
func keepReplies(mask, trained []bool) bool {
	runs, within := 0, false
	for i, reply := range mask {
		if reply && !within {
			runs++
		}
		within, mask[i] = reply, reply && runs <= len(trained) && trained[runs-1]
	}
	return runs == len(trained)
}

// addExample leaves out what follows the last target, which no loss depends on.
func (b *batch) addExample(ids []int32, reply []bool) error {
	for len(ids) > 0 && !reply[len(ids)-1] {
		ids = ids[:len(ids)-1]
	}
	if len(ids) < 2 {
		return errors.New("has no reply to train on: fill it in, or remove the record")
	}
	b.tokens = append(b.tokens, ids[0]|startFlag)
	for i, id := range ids[1:] {
		if reply[i+1] {
			id |= replyFlag
		}
		b.tokens = append(b.tokens, id)
	}
	return nil
}
