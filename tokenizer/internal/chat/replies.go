package chat

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// A Reply is where one of the assistant's turns is in a conversation's text.
type Reply struct {
	Start, End int // from after the role's header to the end of the content
	// After is what the template writes from End to the next reply, and Closing what it
	// writes after a reply that ends a conversation.
	After, Closing string
}

// placeholder stands for a message's content. No text has it, and filters leave digits alone.
var placeholder = fmt.Sprintf("%020d%020d", rand.Uint64(), rand.Uint64())

// A frame is what a template writes around the content of a last reply.
type frame struct {
	opening string // after the generation prompt, such as Qwen3's empty <think> block
	closing string
}

func (t *Template) probe() (f frame, err error) {
	turns := []Message{{"system", "Be brief."}, {"user", placeholder}, {"assistant", placeholder}}
	if f, err = t.probeWith(turns[1:]); err != nil {
		f, err = t.probeWith(turns)
	}
	return f, err
}

func (t *Template) probeWith(turns []Message) (frame, error) {
	now, question := time.Now(), turns[:len(turns)-1]
	whole, err1 := t.Render(turns, false, now)
	asked, err2 := t.Render(question, false, now)
	prompted, err3 := t.Render(question, true, now)
	if err := errors.Join(err1, err2, err3); err != nil {
		return frame{}, err
	}
	parts := strings.Split(whole, placeholder)
	if len(parts) < 3 {
		return frame{}, errors.New("it does not write both the user's and the assistant's content")
	}
	f := frame{closing: parts[len(parts)-1]}
	prompt := strings.Split(prompted, placeholder)
	// If there is no generation prompt, all but white space may be the header.
	if opening, ok := strings.CutPrefix(parts[len(parts)-2], prompt[len(prompt)-1]); ok && (asked != prompted || strings.TrimSpace(opening) == "") {
		f.opening = opening
	}
	return f, nil
}

// maxSlowBytes bounds the text that is rendered to tell replies apart one by one.
const maxSlowBytes = 64 << 20

// Replies returns a conversation's text, and where the assistant's replies are in it.
//
// A reply's content cannot be searched for: the template may trim or rewrite it, and a
// prompt may hold the same words. So the conversation is rendered again with placeholders
// for the replies, and they are what lies between the pieces of that second text.
func (t *Template) Replies(messages []Message) (text string, replies []Reply, err error) {
	now := time.Now()
	if text, err = t.Render(messages, false, now); err != nil {
		return "", nil, err
	}
	var turns []int
	for i, m := range messages {
		if m.Role == "assistant" {
			turns = append(turns, i)
		}
	}
	if len(turns) == 0 {
		return text, nil, nil
	}
	f, err := t.frame()
	if err != nil {
		return "", nil, err
	}
	around := func(turns ...int) ([]string, error) {
		hollow := slices.Clone(messages)
		for _, i := range turns {
			hollow[i].Content = placeholder
		}
		text, err := t.Render(hollow, false, now)
		return strings.Split(text, placeholder), err
	}
	if pieces, err := around(turns...); err == nil && len(pieces) == len(turns)+1 {
		if replies := f.align(text, pieces); replies != nil {
			return text, replies, nil
		}
	}
	// A reply may quote whole turns, or the template may leave one out. One at a time, there is no doubt.
	if len(turns) > maxSlowBytes/(len(text)+valueCost*len(messages)) {
		return "", nil, fmt.Errorf("the %d replies cannot be told from the text around them; split the conversation", len(turns))
	}
	for _, i := range turns {
		pieces, err := around(i)
		if err != nil {
			return "", nil, err
		}
		if found := f.align(text, pieces); len(found) == 1 {
			replies = append(replies, found[0])
		} else if len(pieces) > 1 && strings.TrimSpace(messages[i].Content) != "" {
			return "", nil, fmt.Errorf("it writes message %d twice, or lets its content change the text around it, so the reply cannot be marked", i+1)
		}
	}
	slices.SortFunc(replies, func(a, b Reply) int { return a.Start - b.Start })
	return text, replies, nil
}

// align returns the gaps between the pieces in text, or nil unless they fit in just one way.
func (f frame) align(text string, pieces []string) []Reply {
	last := len(pieces) - 1
	if last == 0 {
		return nil
	}
	for i := range last {
		pieces[i] = strings.TrimSuffix(pieces[i], f.opening)
	}
	at, end := len(pieces[0]), len(text)-len(pieces[last])
	if at > end || !strings.HasPrefix(text, pieces[0]) || !strings.HasSuffix(text, pieces[last]) {
		return nil
	}
	replies := make([]Reply, last)
	for i, piece := range pieces[1:last] {
		size := strings.Index(text[at:end], piece)
		if size < 0 {
			return nil
		}
		replies[i] = Reply{at, at + size, piece, f.closing}
		at += size + len(piece)
	}
	replies[last-1] = Reply{at, end, pieces[last], f.closing}
	// That fit is the leftmost. There is no other if it is also the rightmost.
	for i := last - 1; i > 0; i-- {
		if strings.LastIndex(text[:replies[i].End], pieces[i]) != replies[i-1].End {
			return nil
		}
	}
	return replies
}
