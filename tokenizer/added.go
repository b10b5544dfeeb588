package tokenizer

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/chars"
)

// An addedToken is taken from the text before the text is split into words.
type addedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"` // only where no word character touches it
	LStrip     bool   `json:"lstrip"`      // it takes the white space before it
	RStrip     bool   `json:"rstrip"`      // and after it
	Normalized bool   `json:"normalized"`  // it is sought in the normalized text
	Special    bool   `json:"special"`
}

// UnmarshalJSON also takes a bare name, as the settings' files have for special tokens.
func (a *addedToken) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &a.Content)
	}
	type fields addedToken
	return json.Unmarshal(data, (*fields)(a))
}

// addTokens gives each token its id in vocab, or else the next free one: the tokenizers
// package does not heed the ids that a file gives. It puts the new tokens into vocab.
func (t *Tokenizer) addTokens(tokens []addedToken, vocab map[string]int32) error {
	next, bytes := int32(len(vocab)), 0
	latest := map[string]addedToken{}
	for _, token := range tokens {
		if bytes += len(token.Content); len(token.Content) > maxAddedTokenBytes || bytes > maxAddedBytes {
			return fmt.Errorf("an added token may have %d bytes, and all together %d", maxAddedTokenBytes, maxAddedBytes)
		}
		if token.Content == "" {
			continue
		}
		id, known := vocab[token.Content]
		if !known {
			if int(next) < len(t.tokens) && t.tokens[next] != "" {
				return fmt.Errorf("the added token %.40q would get the id %d, which is taken, since the vocabulary's ids have gaps", token.Content, next)
			}
			id, vocab[token.Content] = next, next
			t.setToken(id, token.Content)
		}
		next, token.ID = max(next, id+1), id
		t.special[id] = t.special[id] || token.Special
		latest[token.Content] = token
	}
	for _, token := range tokens {
		if token = latest[token.Content]; token.Normalized {
			t.normalized.add(t.normalize(token.Content), token)
		} else if token.Content != "" {
			t.raw.add(token.Content, token)
		}
	}
	return nil
}

// An addedSet finds added tokens in a text. Its zero value is empty.
type addedSet struct {
	// A trie: an edge is a node's number times 256, plus a byte. The root is 0.
	first  [256]int32
	edges  map[int64]int32
	tokens []*addedToken // the one that ends at each node, if any

	// bound[a][b] says that a token may span, or act across, the place between the bytes a and b.
	bound *[256][256]bool
}

func (s *addedSet) add(content string, token addedToken) {
	if s.edges == nil {
		s.edges, s.tokens, s.bound = map[int64]int32{}, []*addedToken{nil}, new([256][256]bool)
	}
	var node int32
	for i := range len(content) {
		edge := int64(node)<<8 | int64(content[i])
		if node = s.edges[edge]; node == 0 {
			node = int32(len(s.tokens))
			s.edges[edge], s.tokens = node, append(s.tokens, nil)
		}
		if i == 0 {
			s.first[content[0]] = node
		} else {
			s.bound[content[i-1]][content[i]] = true
		}
	}
	if s.tokens[node] == nil {
		s.tokens[node] = &token
	}
	if token.SingleWord || token.LStrip || token.RStrip {
		for b := range 256 {
			s.bound[b][content[0]], s.bound[content[len(content)-1]][b] = true, true
		}
	}
}

func (s *addedSet) binds(a, b byte) bool { return s.bound != nil && s.bound[a][b] }

// find returns the leftmost token from text[from] on, and the longest there, or nil.
func (s *addedSet) find(text string, from int) (token *addedToken, start, end int) {
	if s.edges == nil {
		return nil, 0, 0
	}
	for start = from; start < len(text); start++ {
		for node, at := s.first[text[start]], start+1; node != 0; at++ {
			if s.tokens[node] != nil {
				token, end = s.tokens[node], at
			}
			if at == len(text) || !s.bound[text[at-1]][text[at]] {
				break
			}
			node = s.edges[int64(node)<<8|int64(text[at])]
		}
		if token != nil {
			return token, start, end
		}
	}
	return nil, 0, 0
}

// split calls added for each token, with the bytes that it takes, and plain for the text between.
func (s *addedSet) split(text string, plain func(string), added func(id int32, start, end int)) {
	done, spacesEnd := 0, 0
	for from := 0; ; {
		token, start, end := s.find(text, from)
		if token == nil {
			break
		}
		// As in the tokenizers package, the search goes on inside white space that a token took.
		from = end
		if token.SingleWord && touchesWord(text[:start], text[end:]) {
			continue
		}
		if token.LStrip {
			start = done + len(strings.TrimRightFunc(text[done:max(start, done)], unicode.IsSpace))
		}
		if token.RStrip {
			spacesEnd = len(text) - len(strings.TrimLeftFunc(text[max(end, spacesEnd):], unicode.IsSpace))
			end = spacesEnd
		}
		if done < start {
			plain(text[done:start])
		}
		if start < end {
			added(token.ID, start, end)
		}
		done = end
	}
	if done < len(text) {
		plain(text[done:])
	}
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	first, _ := utf8.DecodeRuneInString(after)
	return chars.IsWord(last) || chars.IsWord(first)
}
