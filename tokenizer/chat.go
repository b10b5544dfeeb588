package tokenizer

import (
	"encoding/json"
	"errors"
	"strings"
	"sync"

	"github.com/ardanlabs/jinja"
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

type chatTemplate struct {
	compile func() (*jinja.Template, error)
	named   map[string]addedToken
}

func newChatTemplate(files folderFiles, s *settings) chatTemplate {
	source := string(files.text(templateFile))
	if source == "" {
		_ = json.Unmarshal(s.ChatTemplate, &source)
	}
	if source == "" {
		return chatTemplate{}
	}
	return chatTemplate{sync.OnceValues(func() (*jinja.Template, error) { return jinja.Compile(source) }), s.named}
}

// HasTemplate reports whether the tokenizer has a chat template.
func (t *Tokenizer) HasTemplate() bool { return t.chat.compile != nil }

// Render returns a conversation as the chat template writes it.
func (t *Tokenizer) Render(messages []Message, options RenderOptions) (string, error) {
	if !t.HasTemplate() {
		return "", errors.New("tokenizer: there is no chat template")
	}
	template, err := t.chat.compile()
	if err != nil {
		return "", err
	}
	var list []any
	for _, m := range messages {
		list = append(list, map[string]any{"role": m.Role, "content": m.Content})
	}
	data := map[string]any{"messages": list, "add_generation_prompt": options.GenerationPrompt}
	for key, token := range t.chat.named {
		data[key] = token.Content
	}
	return template.Render(data)
}

// EncodeChat returns the ids of a conversation, and for each whether it is part of a reply.
func (t *Tokenizer) EncodeChat(messages []Message) (ids []int32, reply []bool, err error) {
	text, err := t.Render(messages, RenderOptions{})
	if err != nil {
		return nil, nil, err
	}
	ids = t.Append(nil, text)
	reply = make([]bool, len(ids))
	for i, m := range messages {
		if m.Role != "assistant" {
			continue
		}
		before, err1 := t.Render(messages[:i], RenderOptions{GenerationPrompt: true})
		through, err2 := t.Render(messages[:i+1], RenderOptions{})
		if err := errors.Join(err1, err2); err != nil {
			return nil, nil, err
		}
		if !strings.HasPrefix(text, through) || !strings.HasPrefix(through, before) {
			return nil, nil, errors.New("tokenizer: the chat template rewrites earlier turns")
		}
		for j := len(t.Append(nil, before)); j < len(t.Append(nil, strings.TrimSpace(through))); j++ {
			reply[j] = true
		}
	}
	return ids, reply, nil
}
