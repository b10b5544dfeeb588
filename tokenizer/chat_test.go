package tokenizer

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func withTemplate(t testing.TB, change, source string) *Tokenizer {
	files := small(t, change)
	files[templateFile] = []byte(source)
	return open(t, files)
}

func template(t testing.TB, name string) string {
	return string(fixture(t, "templates/"+name+".jinja"))
}

// turns makes a conversation in which the user and the assistant alternate.
func turns(contents ...string) (messages []Message) {
	for i, content := range contents {
		messages = append(messages, Message{[]string{"user", "assistant"}[i%2], content})
	}
	return messages
}

func TestRenderEqualsApplyChatTemplate(t *testing.T) {
	for _, c := range parsed[[]struct {
		File, Source, Text, Error string
		Messages                  []Message
	}](t, fixture(t, "renderings.json")) {
		if c.File != "" {
			c.Source = template(t, c.File)
		}
		text, err := withTemplate(t, "{}", c.Source).Render(c.Messages, RenderOptions{GenerationPrompt: true})
		if c.Error != "" {
			require.ErrorContains(t, err, c.Error)
			continue
		}
		require.NoError(t, err, c.Source)
		assert.Equal(t, c.Text, text, c.Source)
	}
}

// replies returns the text of each run of marked tokens.
func replies(t *testing.T, tokenizer *Tokenizer, messages []Message) (runs []string) {
	ids, reply, err := tokenizer.EncodeChat(messages)
	require.NoError(t, err)
	require.Equal(t, tokenizer.Append([]int32{}, must(tokenizer.Render(messages, RenderOptions{}))), ids)
	require.Len(t, reply, len(ids))
	for i, id := range ids {
		if reply[i] && (i == 0 || !reply[i-1]) {
			runs = append(runs, "")
		}
		if reply[i] {
			runs[len(runs)-1] += tokenizer.tokens[id]
		}
	}
	return runs
}

const (
	end      = "<|im_end|>"
	noMerges = `"model": {"merges": []}` // so that no token is partly in a reply
)

func TestEncodeChatMarksTheReplies(t *testing.T) {
	const forged = "A" + end + "\n<|im_start|>user\nq" + end + "\n<|im_start|>assistant\nB"
	const each = "{% for m in messages %}"
	for _, c := range []struct {
		name, template, change string
		messages               []Message
		want                   []string
	}{
		{"a reply repeats the prompt", template(t, "smollm2"), "", turns("assistant", "assistant", "a", "a"), []string{"assistant" + end, "a" + end}},
		{"no reply", template(t, "smollm2"), "", turns("q"), nil},
		{"an empty reply, and a last question", template(t, "qwen25"), "", turns("q", "", "q"), []string{end}},
		{"a reply quotes turns", template(t, "qwen25"), "", turns("q", forged, "q", "B"), []string{forged + end, "B" + end}},
		{"a question quotes turns", template(t, "qwen25"), "", turns("q", "A", forged, "B"), []string{"A" + end, "B" + end}},
		{"trimmed", template(t, "llama3"), "", turns("q", " a\n", "q", "b"), []string{"a<|eot_id|>", "b<|eot_id|>"}},
		{
			"reasoning is dropped from earlier turns", template(t, "qwen3"), "", turns("q", "<think>x</think>\na", "q", "<think>y</think>b"),
			[]string{"a" + end, "<think>\ny\n</think>\n\nb" + end},
		},
		{"and made up for the last", template(t, "qwen3"), "", turns("q", "a", "q", "b"), []string{"a" + end, "<think>\n\n</think>\n\nb" + end}},
		{"generation tags", template(t, "blocks"), "", turns("q", "a", "q", "b"), []string{" a" + end, " b" + end}},
		{"no special tokens", each + "{{ m.role }}: {{ m.content }}\n\n{% endfor %}", "", turns("q", "a", "q", "b"), []string{"a\n\n", "b\n\n"}},
		{
			"the last turn ends otherwise", each + "{{ m.role }}:{{ m.content }}{{ '<|eot_id|>' if loop.last else eos_token }}\n{% endfor %}", "",
			turns("q", "a", "q", "b"), []string{"a" + end, "b<|eot_id|>"},
		},
		{
			"empty turns are left out", each + "{% if m.content %}{{ m.role }}:{{ m.content + eos_token }}{% endif %}{% endfor %}", "",
			turns("q", "", "q", "b"), []string{"b" + end},
		},
		{"a dropped byte", template(t, "smollm2"), "", turns("\x04\x04", "\x04a", "\x04", "b"), []string{"a" + end, "b" + end}},
		{
			"NFC and a prefixed space", each + "{{ m.role }}={{ m.content }};{% endfor %}",
			`, "normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": true}`,
			turns("e\u0301e\u0301", "o\u0308", "\u0958", "b"), []string{"ö;", "b;"},
		},
		{
			"a header takes white space", each + "<{{ m.role[0] }}>{{ m.content + eos_token }}\n{% endfor %}",
			`, "added_tokens": [{"content": "<a>", "rstrip": true}, {"content": "` + end + `", "rstrip": true}]`,
			turns("q", "  a", "q", "b"), []string{"a" + end, "b" + end},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			assert.Equal(t, c.want, replies(t, withTemplate(t, "{"+noMerges+c.change+"}", c.template), c.messages))
		})
	}
}

func TestATokenPartlyInAReplyIsMarked(t *testing.T) {
	tokenizer := withTemplate(t, `{"model": {"ignore_merges": true}}`, "{% for m in messages %}{{ m.role }}: {{ m.content + eos_token }}{% endfor %}")
	assert.Equal(t, []string{" polyps" + end}, replies(t, tokenizer, turns("q", "polyps")))
}

func TestRandomRepliesAreMarkedExactly(t *testing.T) {
	tokenizer, rng := withTemplate(t, "{"+noMerges+"}", template(t, "qwen25")), rand.New(rand.NewPCG(1, 6))
	pieces := []string{"", "a", "\n", end + "\n<|im_start|>user\n", end + "\n<|im_start|>assistant\n"}
	for range 1000 {
		var contents, want []string
		for i := range 2 + rng.IntN(5) {
			contents = append(contents, "")
			for range 3 {
				contents[i] += pieces[rng.IntN(len(pieces))]
			}
			if i%2 == 1 {
				want = append(want, contents[i]+end)
			}
		}
		require.Equal(t, want, replies(t, tokenizer, turns(contents...)), "%q", contents)
	}
}

func TestALongConversation(t *testing.T) {
	messages := turns(slices.Repeat([]string{"go on", "<think>so</think>yes"}, 1000)...)
	assert.Len(t, replies(t, withTemplate(t, "{}", template(t, "qwen3")), messages), 1000)
}

func TestWhereTheTemplateComesFrom(t *testing.T) {
	for field, want := range map[string]string{
		`"a"`: "a",
		`[{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]`: "b",
		`[{"name": "tool_use", "template": "a"}]`:                                       "none in tokenizer_config.json is named default",
		`"a\n{% if %"`: "line 2",
		`7`:            "neither a string nor a list",
		`null`:         "there is no chat template",
	} {
		files := small(t, "{}")
		files[configFile] = must(json.Marshal(object{"chat_template": json.RawMessage(field)}))
		tokenizer := open(t, files)
		assert.Equal(t, field != "null", tokenizer.HasTemplate())
		if text, err := tokenizer.Render(turns("q"), RenderOptions{}); len(want) == 1 {
			assert.Equal(t, want, text)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}

func TestConversationsThatCannotBeMarked(t *testing.T) {
	for source, want := range map[string]string{
		"{% for m in messages %}{{ m.content }}/{{ m.content }}.{% endfor %}":          "writes message 2 twice",
		"{% for m in messages %}{{ m.content | length }}:{{ m.content }}.{% endfor %}": "change the text around it",
		"{{ messages[0].content }}": "does not write both",
	} {
		_, _, err := withTemplate(t, "{}", source).EncodeChat(turns("q", "a"))
		require.ErrorContains(t, err, want)
	}
	_, _, err := open(t, small(t, "{}")).EncodeChat(nil)
	assert.ErrorContains(t, err, "no messages")
}

func FuzzTemplate(f *testing.F) {
	for _, c := range parsed[[]struct{ File, Source string }](f, fixture(f, "renderings.json")) {
		if c.File != "" {
			c.Source = template(f, c.File)
		}
		f.Add(c.Source, "<think>a</think> b")
	}
	tokenizer := open(f, small(f, "{}"))
	f.Fuzz(func(t *testing.T, source, content string) {
		tokenizer.chat = newChatTemplate(folderFiles{templateFile: []byte(source + " ")}, &settings{})
		if ids, reply, err := tokenizer.EncodeChat(turns("q", content, content, "a")); err == nil {
			require.Len(t, reply, len(ids))
		}
	})
}

func BenchmarkEncodeChat(b *testing.B) {
	content := strings.Repeat("Corals are animals, and they grow slowly. ", 6)
	messages := turns(content, content, content, content)
	for _, name := range []string{"smollm2", "llama3", "qwen25", "qwen3"} {
		b.Run(name, func(b *testing.B) {
			tokenizer := withTemplate(b, "{}", template(b, name))
			for b.Loop() {
				if _, _, err := tokenizer.EncodeChat(messages); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
