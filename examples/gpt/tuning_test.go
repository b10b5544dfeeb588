package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/tokenizer"
)

// enterChatSandbox adds "llama", with a tokenizer and a template of its own, and "chats.jsonl",
// whose replies differ much in length.
func enterChatSandbox(t *testing.T) {
	words, err := filepath.Abs("../../tokenizer/testdata/small")
	require.NoError(t, err)
	enterSandbox(t)
	var chats strings.Builder
	for i := range 24 {
		fmt.Fprintf(&chats, `{"messages": [{"role": "user", "content": "polyp %d?"}, {"role": "assistant", "content": "%s"}]}`+"\n",
			i, strings.Repeat("arms ", 1+i%6))
	}
	write(t, "chats.jsonl", chats.String())
	succeed(t, "train --model llama-tiny --layers 1 --width 32 --heads 2 --kv-heads 1 --hidden 64 --context 128 --vocabulary 608"+
		" --data text.txt --device cpu --batch 1 --steps 1 --out llama --tokenizer", words)
}

const tuning = " --model llama --data chats.jsonl --device cpu --batch 4 --steps 6 --lr 0.01 "

func TestTuneChatAndExport(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device string) {
		enterChatSandbox(t)
		on := " --json --device " + device
		o := succeed(t, "train"+tuning+"--steps 60 --out tuned"+on)
		run := decode[runJSON](t, o.stdout)
		assert.Less(t, *run.ValLoss, *run.FirstValLoss/2)
		assert.Contains(t, o.stderr, "a step takes 4 x 48 tokens", "rows are as long as the longest record")

		reply := decode[sampleJSON](t, succeed(t, "sample --model tuned --chat --temperature 0 --prompt polyp?"+on).stdout)
		assert.Regexp(t, `^<\|im_start\|>user\npolyp\?<\|im_end\|>\n`, reply.Text)
		assert.Contains(t, reply.Continuation, "arms")

		want := decode[evalJSON](t, succeed(t, "eval --model tuned --data chats.jsonl"+on).stdout)
		for format, within := range map[string]float64{"bf16": 0.005, "fp8": 0.02, "nvfp4": 0.1} {
			succeed(t, "export --model tuned --format "+format+" --out "+format)
			got := decode[evalJSON](t, succeed(t, "eval --data chats.jsonl --model "+format+on).stdout)
			assert.Equal(t, want.Tokens, got.Tokens)
			assert.InEpsilon(t, want.Loss, got.Loss, within, format)
		}
		succeed(t, "train"+tuning+"--model nvfp4 --out again"+on)
	})
}

func TestOnlyRepliesCount(t *testing.T) {
	enterChatSandbox(t)
	words, err := tokenizer.Load("llama")
	require.NoError(t, err)
	replies := 0
	for i := range 24 {
		replies += len(words.Append(nil, strings.Repeat("arms ", 1+i%6)+"<|im_end|>"))
	}
	const line = "eval --json --model llama --data chats.jsonl --device cpu "
	alone, together := decode[evalJSON](t, succeed(t, line+"--batch 1").stdout), decode[evalJSON](t, succeed(t, line+"--batch 7").stdout)
	assert.Equal(t, replies, alone.Tokens)
	assert.InDelta(t, alone.Loss, together.Loss, 1e-5)
}

func TestAStepIsTheMeanOfItsRepliesHoweverTheyAreDealt(t *testing.T) {
	enterChatSandbox(t)
	const flags = tuning + "--recipe fp32 --eval-every 3 --val-data chats-2.jsonl "
	write(t, "chats-2.jsonl", strings.ReplaceAll(read(t, "chats.jsonl"), "polyp", "coral"))
	succeed(t, "train"+flags+"--out whole")
	succeed(t, "train"+flags+"--batch 1 --accumulate 4 --out parts")
	assertFollows(t, metrics(t, "whole"), metrics(t, "parts"), 1e-4)
	trainOn(t, 2, flags+"--batch 1 --accumulate 2 --out ranks")
	assertFollows(t, metrics(t, "whole"), metrics(t, "ranks"), 1e-4)
}

func TestShardedTuning(t *testing.T) {
	enterChatSandbox(t)
	for _, solver := range []string{"adamw", "muon"} {
		run := trainOn(t, 2, tuning+"--optimizer o3 --solver "+solver+" --out "+solver)
		assert.Less(t, *run.ValLoss, *run.FirstValLoss, solver)
	}
}

func TestTheFirstValidationIsTheLoadedModels(t *testing.T) {
	enterChatSandbox(t)
	write(t, "one.jsonl", strings.SplitAfter(read(t, "chats.jsonl"), "\n")[5])
	for _, recipe := range []string{"fp32", "fp8-delayed"} {
		want := decode[evalJSON](t, succeed(t, "eval --json --model llama --data one.jsonl --device cpu --recipe "+recipe).stdout)
		o := succeed(t, "train --json"+tuning+"--val-data one.jsonl --recipe "+recipe)
		assert.Equal(t, want.Loss, *decode[runJSON](t, o.stdout).FirstValLoss)
		assert.Contains(t, o.stderr, fmt.Sprintf("before step 1  validation %.4f", want.Loss))
	}
	assert.Nil(t, decode[runJSON](t, succeed(t, "train --json"+quick+"--model tiny --layers 1 --steps 1").stdout).FirstValLoss)
}

func TestMuonWithDropoutResumesExactly(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device string) {
		enterChatSandbox(t)
		line := "train --json" + tuning + "--recipe fp8-delayed --optimizer o2 --solver muon --dropout 0.1 --device " + device
		want := decode[runJSON](t, succeed(t, line+" --out whole").stdout)
		succeed(t, line+" --out halves --stop-after 3")
		refuse(t, line+" --out halves --resume --solver adamw", "--solver")
		refuse(t, line+" --out halves --resume --dropout 0", "--dropout")
		assert.Equal(t, want, decode[runJSON](t, succeed(t, line+" --out halves --resume").stdout))
		requireSameRun(t, "halves")

		kept := decode[runJSON](t, succeed(t, line+" --out kept --dropout 0").stdout)
		assert.Equal(t, *want.FirstValLoss, *kept.FirstValLoss, "validation drops nothing")
		assert.NotEqual(t, want.FirstLoss, kept.FirstLoss)
	})
}

func TestContextShortensRowsButNotTheModel(t *testing.T) {
	enterChatSandbox(t)
	assert.Contains(t, succeed(t, "train"+tuning+"--data text.txt --context 32 --out run").stderr, "a step takes 4 x 32 tokens")
	assert.Contains(t, read(t, "run/config.json"), `"max_position_embeddings": 128`)
	assert.Equal(t, read(t, "llama/tokenizer.json"), read(t, "run/tokenizer.json"))
	assert.Contains(t, succeed(t, "train"+tuning+"--context 32").stderr, "are cut at the end")
	refuse(t, "train"+tuning+"--context 4", "give a larger --context")
	refuse(t, "train"+tuning+"--context 129", "has 128")
}

func TestTextIsReadWithTheModelsTokenizer(t *testing.T) {
	enterChatSandbox(t)
	words, err := tokenizer.Load("llama")
	require.NoError(t, err)
	bare, err := binary.Append(nil, binary.LittleEndian, words.Encode(read(t, "text.txt")))
	require.NoError(t, err)
	write(t, "ids.bin", string(bare))

	const line = "eval --json --model llama --device cpu --data "
	want := decode[evalJSON](t, succeed(t, line+"text.txt").stdout)
	refuse(t, line+"ids.bin", "pass --token-format")
	for _, name := range tokenizer.Files() {
		require.NoError(t, os.RemoveAll(filepath.Join("llama", name)))
	}
	assert.Equal(t, want, decode[evalJSON](t, succeed(t, line+"ids.bin --token-format uint32").stdout), "token files need no tokenizer")
	refuse(t, line+"text.txt", "give --tokenizer")
}

func TestTuningRefuses(t *testing.T) {
	enterChatSandbox(t)
	write(t, "bad.jsonl", read(t, "chats.jsonl")+"\n"+`{"messages": 3}`)
	for line, want := range map[string]string{
		"train" + tuning + "--data bad.jsonl":           `"bad.jsonl" line 26`,
		"train" + tuning + "--model small":              "no chat template",
		"train" + tuning + "--dropout 1":                "--dropout",
		"train" + tuning + "--solver sgd":               "muon",
		"train" + tuning + "--token-format int8":        "uint16 or uint32",
		"sample --model small --chat --prompt a":        "no chat template",
		"export --model small --format fp8 --out x":     "Llama",
		"export --model llama --format int4 --out x":    "bf16, fp8 or nvfp4",
		"export --model llama --format fp8 --out llama": "choose another --out",
	} {
		refuse(t, line, want)
	}
	assert.NoDirExists(t, "runs")
	assert.NoDirExists(t, "x")
}
