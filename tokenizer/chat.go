package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/chat"
)

// A Message is one turn of a conversation.
type Message struct {
	Role    string `json:"role"` // such as system, user or assistant
	Content string `json:"content"`
}

// RenderOptions are the options of Render.
type RenderOptions struct {
	// GenerationPrompt ends the text with the start of the assistant's next turn.
	GenerationPrompt bool
}

// chatTemplate compiles a template when it is first used. It is nil where there is none.
type chatTemplate func() (*chat.Template, error)

func newChatTemplate(files folderFiles, s *settings) chatTemplate {
	source, err := templateSource(files, s)
	if source == "" && err == nil {
		return nil
	}
	tokens := map[string]string{}
	for key, token := range s.named {
		if token.Content != "" {
			tokens[key] = token.Content
		}
	}
	return sync.OnceValues(func() (*chat.Template, error) {
		if err != nil {
			return nil, err
		}
		return chat.Compile(source, tokens)
	})
}

func templateSource(files folderFiles, s *settings) (source string, err error) {
	if files.has(templateFile) {
		return string(files.text(templateFile)), nil
	}
	if s.ChatTemplate == nil || json.Unmarshal(s.ChatTemplate, &source) == nil {
		return source, nil
	}
	var list []struct{ Name, Template string }
	if err := json.Unmarshal(s.ChatTemplate, &list); err != nil {
		return "", fmt.Errorf("chat_template in %s is neither a string nor a list of named ones", configFile)
	}
	for _, named := range list {
		if named.Name == "default" {
			return named.Template, nil
		}
	}
	return "", fmt.Errorf("none in %s is named default; put the one to use into %s", configFile, templateFile)
}

// HasTemplate reports whether the tokenizer has a chat template. One that cannot be
// parsed counts, and is an error when it is used.
func (t *Tokenizer) HasTemplate() bool { return t.chat != nil }

// Render returns a conversation as the chat template writes it, like transformers'
// apply_chat_template. Encode the text with Append, since the template writes any BOS itself.
func (t *Tokenizer) Render(messages []Message, options RenderOptions) (text string, err error) {
	err = t.withTemplate(messages, func(template *chat.Template, turns []chat.Message) error {
		text, err = template.Render(turns, options.GenerationPrompt, time.Now())
		return err
	})
	return text, err
}

// EncodeChat returns the ids of a rendered conversation. reply[i] says whether ids[i] is
// for the model to write: it is in one of the assistant's turns, after the role's header
// and up to the token that ends the turn, which is included.
func (t *Tokenizer) EncodeChat(messages []Message) (ids []int32, reply []bool, err error) {
	err = t.withTemplate(messages, func(template *chat.Template, turns []chat.Message) error {
		text, replies, err := template.Replies(turns)
		if err == nil {
			ids, reply, err = t.encodeReplies(text, replies)
		}
		return err
	})
	return ids, reply, err
}

func (t *Tokenizer) withTemplate(messages []Message, use func(*chat.Template, []chat.Message) error) error {
	if t.chat == nil {
		return fmt.Errorf("tokenizer: there is no chat template; use a model that has one, or put a %s into its folder", templateFile)
	}
	if len(messages) == 0 {
		return errors.New("tokenizer: the conversation has no messages")
	}
	turns := make([]chat.Message, len(messages))
	for i, m := range messages {
		turns[i] = chat.Message(m)
	}
	template, err := t.chat()
	if err == nil {
		err = use(template, turns)
	}
	if err != nil {
		return fmt.Errorf("tokenizer: the chat template: %w", err)
	}
	return nil
}
