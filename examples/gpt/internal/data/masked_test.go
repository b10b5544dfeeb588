package data

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// spelled returns each row's ids and targets as bytes, with _ for Ignored and no padding.
// It holds Targets to what Fill gives.
func spelled(t *testing.T, rows Rows) (all []string) {
	ids, targets := make([]int32, rows.Len()*rows.Context()), make([]int32, rows.Len()*rows.Context())
	require.NoError(t, rows.Fill(ids, targets, 0))
	for row := range rows.Len() {
		from, to, counted := row*rows.Context(), (row+1)*rows.Context(), 0
		for i := from; i < to; i++ {
			if targets[i] == Ignored {
				targets[i] = '_'
			} else {
				counted++
			}
		}
		count, err := rows.Targets(row, 1)
		require.NoError(t, err)
		require.Equal(t, counted, count)
		all = append(all, strings.TrimRight(string(pack(ids[from:to], 1)), "\x00")+" "+strings.TrimRight(string(pack(targets[from:to], 1)), "_"))
	}
	return all
}

func TestOnlyRepliesAreTargets(t *testing.T) {
	const (
		first  = `{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"`
		asked  = `{"role": "user", "content": "c"}`
		answer = `{"role": "assistant", "content": "d"}`
		both   = "<u>a;<a>b;<u>c;<a>d _______b;________d;"
		last   = "<u>a;<a>b;<u>c;<a>d _________________d;"
	)
	options := chatOptions(t)
	for record, want := range map[string]string{
		`{"messages": [` + first + `}, ` + asked + `, ` + answer + `]}`:                                                                   both,
		`{"messages": [` + first + `}, ` + asked + `, ` + answer + `, ` + asked + `]}`:                                                    both,
		`{"messages": [` + first + `, "weight": 0}, ` + asked + `, ` + answer + `]}`:                                                      last,
		`{"prompt": [` + first + `}, ` + asked + `], "completion": [` + answer + `]}`:                                                     last,
		`{"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}`:                                             "<u>a;<a>b _______b;",
		`{"messages": [` + asked + `, {"role": "assistant", "content": [{"type": "text", "text": "d"}, {"type": "text", "text": "e"}]}]}`: "<u>c;<a>de _______de;",
		`{"prompt": "abc", "completion": "de"}`:                                                                                           "abcde __de\n",
		`{"prompt": "abc", "completion": "de\n"}`:                                                                                         "abcde __de\n",
		`{"prompt": "", "completion": "de"}`:                                                                                              "de e\n",
	} {
		corpus, _ := readWith(t, writeFile(t, "a.jsonl", record), options)
		require.True(t, corpus.Masked())
		rows, err := corpus.Rows(64)
		require.NoError(t, err)
		assert.Equal(t, []string{want}, spelled(t, rows), record)
	}
}

func TestATokenThatSpansPromptAndCompletionIsATarget(t *testing.T) {
	rows, err := read(t, writeFile(t, "a.jsonl", `{"prompt": "Hello, ", "completion": "world"}`), 50257).Rows(4)
	require.NoError(t, err)
	ids, targets := make([]int32, 4), make([]int32, 4)
	require.NoError(t, rows.Fill(ids, targets, 0))
	assert.Equal(t, []int32{15496, 11, 995, 0}, ids)
	assert.Equal(t, []int32{Ignored, 995, endOfText, Ignored}, targets)
}

func pairs(prompts []string, completion string) string {
	var lines strings.Builder
	for _, prompt := range prompts {
		fmt.Fprintf(&lines, "{\"prompt\": %q, \"completion\": %q}\n", prompt, completion)
	}
	return lines.String()
}

func TestRowsAreCutDroppedAndNoLongerThanNeeded(t *testing.T) {
	corpus, notices := readWith(t, writeFile(t, "a.jsonl", pairs([]string{"ab", "abcd", "abcde", strings.Repeat("a", 15)}, "xy")), Options{Vocabulary: 256})
	for context, want := range map[int]int{1024: 32, 20: 20, 17: 17} {
		rows, err := corpus.Rows(context)
		require.NoError(t, err)
		assert.Equal(t, want, rows.Context())
	}
	assert.Empty(t, notices.String())

	windows, err := corpus.Windows(4)
	require.NoError(t, err)
	require.Len(t, windows, 1)
	assert.Equal(t, []string{"abxy _xy\n", "abcd ___x"}, spelled(t, windows[0]))
	assert.Contains(t, notices.String(), "2 of 4 records are dropped")
	assert.Contains(t, notices.String(), "1 of 4 records are longer than the context of 4 tokens")
	_, err = corpus.Rows(1)
	assert.ErrorContains(t, err, "--context")
}

func TestMaskedRowsSplitShuffleAndDeal(t *testing.T) {
	var prompts []string
	for i := range 5000 { // several batches
		prompts = append(prompts, fmt.Sprint(i))
	}
	rows, err := read(t, writeFile(t, "a.jsonl", pairs(prompts, "x")), 256).Rows(64)
	require.NoError(t, err)
	training, heldOut := rows.Split()
	shuffled := training.Shuffled(training.Len(), 1)
	got := slices.Concat(spelled(t, heldOut), spelled(t, shuffled.Deal(3, 0, 2)), spelled(t, shuffled.Deal(3, 1, 2)))
	assert.Equal(t, slices.Sorted(slices.Values(spelled(t, rows))), slices.Sorted(slices.Values(got)))
	assert.Equal(t, []string{"0x x\n", "2500x ___x\n"}, spelled(t, rows.Thin(2)))
}

func TestTheMaskIsPartOfTheFingerprint(t *testing.T) {
	fingerprint := func(records string) string { return read(t, writeFile(t, "a.jsonl", records), 256).Fingerprint }
	assert.NotEqual(t, fingerprint(pairs([]string{"a"}, "bc")), fingerprint(pairs([]string{"ab"}, "c")))
}
