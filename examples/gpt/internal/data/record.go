package data

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/tokenizer"
)

// place is a file, and the line or row of a record in it.
type place struct {
	source *source
	number int
}

func (p place) String() string {
	switch {
	case p.number == 0:
		return fmt.Sprintf("%q", p.source.path)
	case p.source.kind == parquetRecords:
		return fmt.Sprintf("%q row %d", p.source.path, p.number)
	}
	return fmt.Sprintf("%q line %d", p.source.path, p.number)
}

// record is a document, a prompt with its completion, or a conversation.
type record struct {
	text       string // the document, or the prompt
	completion *string
	messages   []tokenizer.Message
	// trained says of each of the assistant's messages whether it is a target.
	trained []bool
}

// The columns that are read, and their fields at any depth. All others are passed over.
var (
	recordColumns = []string{"messages", "conversations", "prompt", "completion", "text", "tools"}
	toolFields    = []string{"tool_calls", "function_call"}
	thoughtFields = []string{"reasoning_content", "thinking"}
	messageFields = slices.Concat([]string{"role", "content", "from", "value", "type", "text", "weight"}, toolFields, thoughtFields)
)

var errNoColumns = errors.New(`has no "text", no "messages", and no "prompt" with a "completion"`)

// newRecord reads columns as JSON gives them. A null is the same as no column.
func newRecord(columns map[string]any) (r record, err error) {
	prompt, completion := columns["prompt"], columns["completion"]
	_, promptIsList := prompt.([]any)
	_, completionIsList := completion.([]any)
	switch {
	case columns["messages"] != nil:
		err = r.addMessages(columns, "messages", true)
	case promptIsList && completionIsList:
		if err = r.addMessages(columns, "prompt", false); err == nil {
			err = r.addMessages(columns, "completion", true)
		}
	case prompt != nil && completion != nil:
		text, promptIsText := prompt.(string)
		reply, completionIsText := completion.(string)
		if !promptIsText || !completionIsText {
			return r, fmt.Errorf(`has %s for "prompt" and %s for "completion": give two strings, or two lists of messages`, describe(prompt), describe(completion))
		}
		return record{text: text, completion: &reply}, nil
	case columns["text"] != nil:
		text, isText := columns["text"].(string)
		if !isText {
			return r, fmt.Errorf(`has %s for "text": give a string`, describe(columns["text"]))
		}
		return record{text: text}, nil
	case columns["conversations"] != nil: // ShareGPT's name
		err = r.addMessages(columns, "conversations", true)
	default:
		return r, noColumns(columns)
	}
	switch {
	case err != nil:
		return r, err
	case !isEmpty(columns["tools"]):
		return r, errors.New(`has "tools", and tool calls are not supported: remove the record, or that column`)
	case !slices.Contains(r.trained, true):
		return r, errors.New(`has no reply to train on: add a message whose role is "assistant", or remove the record`)
	}
	return r, nil
}

func noColumns(columns map[string]any) error {
	for _, name := range recordColumns {
		if value, has := columns[name]; has && value == nil && name != "tools" {
			return fmt.Errorf("has null for %q: fill it in, or remove the record", name)
		}
	}
	names := slices.Sorted(maps.Keys(columns))
	has := func(name string) bool { return slices.Contains(names, name) }
	switch {
	case has("instruction") && (has("output") || has("response")):
		return errors.New(`has Alpaca's columns, whose prompt has no one form: join "instruction" and its input into "prompt", and name the answer "completion"; or write them as "messages"`)
	case has("role") && has("content"):
		return errors.New(`is one message, not a conversation: write each record as {"messages": [...]}`)
	case has("input_ids"):
		return errors.New(`has tokens in "input_ids", and no text: give the text, or write the tokens with array.astype('uint32').tofile(path) and pass --token-format uint32`)
	}
	const mostNames = 12
	return fmt.Errorf("%w, but %.40q: rename the columns to train on, or leave the file out", errNoColumns, names[:min(len(names), mostNames)])
}

func (r *record) addMessages(columns map[string]any, name string, trained bool) error {
	list, isList := columns[name].([]any)
	if !isList {
		return fmt.Errorf(`has %s for %q: give a list of messages, each with "role" and "content"`, describe(columns[name]), name)
	}
	for i, value := range list {
		fields, isObject := value.(map[string]any)
		if !isObject {
			return fmt.Errorf(`has %s for message %d of %q: give an object with "role" and "content"`, describe(value), i+1, name)
		}
		message, err := newMessage(fields)
		if err != nil {
			return fmt.Errorf("has, in message %d of %q, %w", i+1, name, err)
		}
		if r.messages = append(r.messages, message); message.Role != "assistant" {
			continue
		}
		// OpenAI's files mark a reply that is only context.
		switch weight := fields["weight"]; strings.TrimSuffix(fmt.Sprint(weight), ".0") {
		case "0":
			r.trained = append(r.trained, false)
		case "1", "<nil>":
			r.trained = append(r.trained, trained)
		default:
			return fmt.Errorf(`has, in message %d of %q, a "weight" that is neither 0 nor 1: only those are supported`, i+1, name)
		}
	}
	return nil
}

// roles has ShareGPT's names too.
var roles = map[string]string{"system": "system", "developer": "developer", "user": "user", "assistant": "assistant", "human": "user", "gpt": "assistant"}

func newMessage(fields map[string]any) (m tokenizer.Message, err error) {
	has := func(field string) bool { return !isEmpty(fields[field]) }
	role, content := fields["role"], fields["content"]
	if role == nil && fields["from"] != nil {
		role, content = fields["from"], fields["value"]
	}
	name, isText := role.(string)
	switch m.Role = roles[strings.ToLower(strings.TrimSpace(name))]; {
	case slices.ContainsFunc(toolFields, has) || slices.Contains([]string{"tool", "function", "ipython", "function_call", "observation"}, name):
		return m, errors.New("a tool call or its result, and those are not supported: remove the record, or write the call as text")
	case slices.ContainsFunc(thoughtFields, has):
		return m, errors.New(`reasoning in a field of its own, which is not supported: write it into "content", or remove it`)
	case !isText:
		return m, fmt.Errorf(`%s for "role": give "system", "user" or "assistant"`, describe(role))
	case m.Role == "":
		return m, fmt.Errorf(`the role %.40q: give "system", "user" or "assistant"`, name)
	}
	m.Content, err = contentText(content)
	return m, err
}

// contentText takes a string, or a list of parts that are all text.
func contentText(content any) (string, error) {
	switch content := content.(type) {
	case string:
		return content, nil
	case []any:
		var all strings.Builder
		for _, part := range content {
			fields, _ := part.(map[string]any)
			text, isText := fields["text"].(string)
			if kind, _ := fields["type"].(string); !isText || kind != "text" {
				return "", fmt.Errorf(`a part of "content" whose type is %.40q: only parts such as {"type": "text", "text": "..."} are supported`, kind)
			}
			all.WriteString(text)
		}
		return all.String(), nil
	}
	return "", fmt.Errorf(`%s for "content": give a string`, describe(content))
}

func isEmpty(value any) bool {
	list, isList := value.([]any)
	return value == nil || value == "" || value == "[]" || isList && len(list) == 0
}

// describe names a value's type, for a message.
func describe(value any) string {
	switch value.(type) {
	case nil:
		return "nothing"
	case string:
		return "a string"
	case bool:
		return "true or false"
	case []any:
		return "a list"
	case map[string]any:
		return "an object"
	}
	return "a number"
}
