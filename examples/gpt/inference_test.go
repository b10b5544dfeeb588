package main

import (
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/testing/shared"
)

type (
	evalJSON struct {
		Loss               float64
		Tokens, Parameters int
	}
	sampleJSON struct {
		Text, Continuation string
		IDs                []int
	}
)

func evaluate(t *testing.T, flags string, more ...string) evalJSON {
	t.Helper()
	return decode[evalJSON](t, succeed(t, "eval --json --device cpu "+flags, more...).stdout)
}

func sample(t *testing.T, flags, prompt string) sampleJSON {
	t.Helper()
	return decode[sampleJSON](t, succeed(t, "sample --json --device cpu "+flags, "--prompt", prompt).stdout)
}

func TestEvalMatchesTransformers(t *testing.T) {
	folder := shared.Path(t, "golden", "gpt2")
	want := decode[evalJSON](t, read(t, filepath.Join(folder, "expected.json")))
	onEachDevice(t, func(t *testing.T, device string) {
		got := evaluate(t, "--device "+device, "--model", folder, "--data", filepath.Join(folder, "tokens.bin"))
		assert.Equal(t, 512, got.Tokens)
		assert.InDelta(t, want.Loss, got.Loss, 1e-4)
	})
}

func TestEvalCountsEveryTokenOnce(t *testing.T) {
	enterSandbox(t)
	text, sum := read(t, "text.txt")[:3*16+6], 0.0
	for from := 0; from < len(text); from += 16 {
		write(t, "window.txt", text[from:min(from+17, len(text))])
		window := evaluate(t, "--model small --data window.txt")
		sum += window.Loss * float64(window.Tokens)
	}
	write(t, "all.txt", text)
	whole := evaluate(t, "--model small --data all.txt --batch 2")
	assert.Equal(t, len(text)-1, whole.Tokens)
	assert.InDelta(t, sum/float64(whole.Tokens), whole.Loss, 1e-6)
}

func TestASmallHeadIsSaidToStayBF16(t *testing.T) {
	enterSandbox(t)
	const notice = "the head is BF16, as 256 classes are too few"
	for _, command := range []string{
		"train" + quick + "--out run", "eval --device cpu --model small --data text.txt", "sample --device cpu --model small --prompt a",
	} {
		assert.Contains(t, succeed(t, command+" --recipe fp8-fast").stderr, notice, command)
	}
	for _, recipe := range []string{"fp8", "fp8-fast:head=fp8"} {
		assert.NotContains(t, succeed(t, "sample --device cpu --model small --prompt a --recipe "+recipe).stderr, notice, recipe)
	}
}

func TestTokenFilesTrainAsTheirTextDoes(t *testing.T) {
	enterSandbox(t)
	var tokens []uint16
	for _, b := range []byte(read(t, "text.txt")) {
		tokens = append(tokens, uint16(b))
	}
	writeTokens(t, "shard é 0.bin", tokens[:1001]...)
	writeTokens(t, "shard é 1.bin", tokens[1001:]...)
	succeed(t, "train"+quick+"--out text")
	succeed(t, "train"+quick+"--out tokens", "--data", "shard é *.bin")
	assert.Equal(t, metrics(t, "text"), metrics(t, "tokens"))
}

func TestSampleSaysWhatWasLearnt(t *testing.T) {
	enterSandbox(t)
	write(t, "arms.txt", strings.Repeat("eight arms, ", 100))
	succeed(t, "train"+quick+"--data arms.txt --recipe bf16 --steps 60 --out arms")
	onEachDevice(t, func(t *testing.T, device string) {
		// The text grows to the context, and then slides through it.
		for _, recipe := range []string{"fp32", "fp8-delayed"} {
			got := sample(t, "--model arms --temperature 0 --tokens 8 --recipe "+recipe+" --device "+device, "eight arms, ei")
			assert.Equal(t, sampleJSON{"eight arms, eight arms", "ght arms", []int{'g', 'h', 't', ' ', 'a', 'r', 'm', 's'}}, got, recipe)
		}
	})
	assert.Equal(t, "eight\n", succeed(t, "sample --device cpu --model arms --top-k 1 --temperature 9 --tokens 4 --prompt e").stdout)
}

func TestASeedRepeatsASample(t *testing.T) {
	enterSandbox(t)
	draw := func(seed int) []int { return sample(t, fmt.Sprint("--model small --tokens 20 --seed ", seed), "").IDs }
	first := draw(1)
	require.Len(t, first, 20)
	assert.Equal(t, first, draw(1))
	assert.NotEqual(t, first, draw(2))
}

// An untrained model of bytes writes some characters in several tokens, and many broken ones.
func TestASamplePrintedAsItComesIsTheWholeText(t *testing.T) {
	enterSandbox(t)
	const flags = "--model small --tokens 400 --top-k 0 --top-p 0.95 --slide 5"
	want := sample(t, flags, "é")
	assert.Regexp(t, `[^\x00-\x7F\x{FFFD}]`, want.Continuation)
	assert.Equal(t, want.Text+"\n", succeed(t, "sample --device cpu --prompt é "+flags).stdout)
	assert.Equal(t, sample(t, "--model small --temperature 0", "a"), sample(t, "--model small --top-p 0.001", "a"))
}

func TestCustomDimensionsWithGPT2sVocabulary(t *testing.T) {
	enterSandbox(t)
	succeed(t, "train"+quick+"--model tiny --layers 1 --width 6 --heads 2 --context 5 --vocabulary 50257 --batch 2 --val-rows 1 --out odd")
	write(t, "hello.txt", "Hello, world!")
	got := evaluate(t, "--model odd --data hello.txt")
	assert.Equal(t, 50257*6+5*6+2*6+12*6*6+13*6, got.Parameters)
	assert.Equal(t, 3, got.Tokens)
	assert.InDelta(t, math.Log(50257), got.Loss, 0.2)
	// Most of this model's rows are padding, which stands for no text.
	for _, id := range sample(t, "--layers 1 --width 4 --vocabulary 200000 --top-k 0 --tokens 10", "Hello").IDs {
		assert.Less(t, id, 50256)
	}
}

func TestInferenceRefusesBadInput(t *testing.T) {
	enterSandbox(t)
	write(t, "one.txt", "x")
	for line, want := range map[string]string{
		"eval --data one.txt": "give a longer text", "eval --batch 0": "--batch", "sample --tokens 0": "--tokens",
		"sample --temperature -1": "--temperature", "sample --temperature NaN": "--temperature", "sample --top-k -1": "--top-k",
		"sample --prompt \xff": "UTF-8", "sample --vocabulary 99": "no tokenizer",
		"sample --top-p 0": "--top-p", "sample --top-p 1.5": "--top-p", "sample --top-p NaN": "--top-p", "sample --slide 0": "--slide", "sample --slide 65": "--slide",
	} {
		refuse(t, line+" --device cpu", want)
	}
}
