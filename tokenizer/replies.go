package tokenizer

import (
	"errors"
	"strings"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/chat"
)

// encodeReplies encodes text, and marks each token that has a byte of a reply.
func (t *Tokenizer) encodeReplies(text string, replies []chat.Reply) (ids []int32, marks []bool, err error) {
	m := marker{tokenizer: t, left: 64<<20 + 2*len(text)}
	for _, reply := range replies {
		m.bounds = append(m.bounds, reply.Start, reply.End+t.turnEnd(reply.After, reply.Closing))
	}
	e := t.encoder()
	defer t.encoders.Put(e)
	e.ids, m.marks = make([]int32, 0, len(text)/3), make([]bool, 0, len(text)/3)
	t.raw.split(text, func(plain string) {
		first := len(e.ids)
		e.plain(plain)
		m.plain(plain, e.ids[first:])
	}, func(id int32, start, end int) {
		e.ids = append(e.ids, id)
		// White space that the token takes does not make it part of a reply.
		taken := text[start:end]
		if name := strings.TrimSpace(taken); name != "" {
			start += strings.Index(taken, name)
			taken = name
		}
		m.marks, m.at = append(m.marks, overlaps(&m.bounds, start, start+len(taken))), end
	})
	ids, e.ids = e.ids, nil
	if m.left < 0 {
		return nil, nil, errors.New("there are too many replies with no special token between them; split the conversation")
	}
	return ids, m.marks, nil
}

// turnEnd returns how much of what comes after a reply's content belongs to the reply: up
// to the first special token, or else as much as also closes a conversation's last turn.
func (t *Tokenizer) turnEnd(after, closing string) int {
	shared := 0
	for shared < min(len(after), len(closing)) && after[shared] == closing[shared] {
		shared++
	}
	_, closingEnd := t.firstSpecial(closing)
	if closingEnd == 0 {
		return shared
	}
	// An earlier turn may end in another token than the last does.
	if start, end := t.firstSpecial(after[:min(len(after), closingEnd+maxAddedTokenBytes)]); end > 0 && start <= shared {
		return end
	}
	return shared
}

// firstSpecial returns the bounds of the first special token in text, or zeros.
func (t *Tokenizer) firstSpecial(text string) (start, end int) {
	for _, set := range []*addedSet{&t.raw, &t.normalized} {
		token, from, to := set.find(text, 0)
		for token != nil && !t.special[token.ID] && token.ID != t.eos {
			token, from, to = set.find(text, to)
		}
		if token != nil && (end == 0 || from < start) {
			start, end = from, to
		}
	}
	return start, end
}

// A marker goes through a text's tokens in order.
type marker struct {
	tokenizer *Tokenizer
	bounds    []int // the start and the end of each reply that is not yet passed
	at        int   // in the text
	marks     []bool
	left      int // bytes that may still be encoded a second time
}

// overlaps reports whether a reply has a byte from start to end. It drops those before start.
func overlaps(bounds *[]int, start, end int) bool {
	for len(*bounds) > 0 && ((*bounds)[1] <= start || (*bounds)[1] == (*bounds)[0]) {
		*bounds = (*bounds)[2:]
	}
	return len(*bounds) > 0 && (*bounds)[0] < end
}

// plain marks the ids of the next piece of the text, which lies between added tokens.
func (m *marker) plain(text string, ids []int32) {
	t := m.tokenizer
	// The tokens' bytes are not the text's after NFC, a prefixed space or a dropped byte.
	rest, same := text, true
	for i := 0; i < len(ids) && same; i++ {
		rest, same = strings.CutPrefix(rest, t.tokens[ids[i]])
	}
	overlaps(&m.bounds, m.at, m.at)
	var bounds []int // among the tokens' bytes
	for i := 0; i < len(m.bounds) && (i%2 == 1 || m.bounds[i] < m.at+len(text)); i++ {
		bound := min(max(m.bounds[i]-m.at, 0), len(text))
		if !same || rest != "" {
			bound = m.tokenBytes(text[:bound])
		}
		bounds = append(bounds, bound)
	}
	at := 0
	for _, id := range ids {
		m.marks = append(m.marks, overlaps(&bounds, at, at+len(t.tokens[id])))
		at += len(t.tokens[id])
	}
	m.at += len(text)
}

// tokenBytes returns the length of text's tokens together.
func (m *marker) tokenBytes(text string) (size int) {
	if m.left -= len(text); m.left >= 0 {
		for _, id := range m.tokenizer.Append(nil, text) {
			size += len(m.tokenizer.tokens[id])
		}
	}
	return size
}
