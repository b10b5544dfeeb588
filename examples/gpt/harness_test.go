package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/testing/gputest"
	"github.com/octocoral-ml/octocoral/model"
)

// asProgram, in its environment, makes the test binary the gpt command.
const asProgram = "OCTOCORAL_TEST_AS_GPT"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	m.Run()
}

// process returns a command line as a new process, which ends with the test at the latest.
func process(t *testing.T, line string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(t, err)
	command := exec.CommandContext(t.Context(), self, strings.Fields(line)...)
	command.Env = append(os.Environ(), asProgram+"=1")
	return command
}

// awaitCheckpoint returns once another process has saved one in the folder.
func awaitCheckpoint(t *testing.T, folder string) {
	t.Helper()
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(folder, "checkpoint.safetensors"))
		return err == nil
	}, time.Minute, time.Millisecond)
}

func needLong(t *testing.T) {
	if os.Getenv("OCTOCORAL_LONG") != "1" {
		t.Skip("this is slow: set OCTOCORAL_LONG=1")
	}
}

// enterSandbox moves the test to a new folder that holds a model, "small", and "text.txt".
func enterSandbox(t *testing.T) {
	t.Chdir(t.TempDir())
	m, err := model.Source{Config: model.Config{Layers: 1, Width: 32, Heads: 1, Hidden: 64, Context: 16, Vocabulary: 256}}.Build(model.BuildOptions{Seed: 1})
	require.NoError(t, err)
	require.NoError(t, m.Save("small", model.SaveOptions{NoTokenizer: true}))
	var text strings.Builder
	for i := range 100 {
		fmt.Fprintf(&text, "polyp %d has eight arms. ", i)
	}
	write(t, "text.txt", text.String())
}

// quick is the flags of a short run in the sandbox. Later flags override them.
const quick = " --model small --data text.txt --device cpu --batch 4 --steps 3 --lr 0.01 --val-rows 6 "

func onEachDevice(t *testing.T, test func(t *testing.T, device string)) {
	t.Run("cpu", func(t *testing.T) { test(t, "cpu") })
	t.Run("gpu", func(t *testing.T) { test(t, gputest.Open(t).Name()) })
}

type outcome struct {
	status         int
	stdout, stderr string
}

// gpt runs the words of a command line, and then any arguments with spaces in them.
func gpt(ctx context.Context, line string, more ...string) outcome {
	var stdout, stderr strings.Builder
	status := run(ctx, append(strings.Fields(line), more...), &stdout, &stderr)
	return outcome{status, stdout.String(), stderr.String()}
}

func succeed(t *testing.T, line string, more ...string) outcome {
	t.Helper()
	o := gpt(t.Context(), line, more...)
	require.Zero(t, o.status, o.stderr)
	return o
}

// The JSON is spelled out again here, so that renaming a field fails a test.
type (
	runJSON struct {
		Recipe, Optimizer, Status string
		Seed, Steps, Skipped      int
		FirstLoss                 float64  `json:"first_loss"`
		FirstValLoss              *float64 `json:"first_val_loss"`
		Loss                      *float64 `json:"loss"`
		ValLoss                   *float64 `json:"val_loss"`
	}
	compareJSON struct {
		Runs           []runJSON
		UnigramEntropy float64 `json:"unigram_entropy"`
	}
	metricsJSON struct {
		Recipe     string
		Seed, Step int
		Loss       *float64
		ValLoss    *float64 `json:"val_loss"`
	}
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func metrics(t *testing.T, folder string) (lines []metricsJSON) {
	for line := range strings.Lines(read(t, filepath.Join(folder, "metrics.jsonl"))) {
		lines = append(lines, decode[metricsJSON](t, line))
	}
	return lines
}

func read(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) {
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

// writeTokens writes an llm.c token file.
func writeTokens(t *testing.T, path string, tokens ...uint16) {
	content, err := binary.Append(nil, binary.LittleEndian, [256]int32{20240520, 1, int32(len(tokens))})
	require.NoError(t, err)
	content, err = binary.Append(content, binary.LittleEndian, tokens)
	require.NoError(t, err)
	write(t, path, string(content))
}

// refuse requires that a command fails with one line, which holds want.
func refuse(t *testing.T, line, want string) {
	t.Helper()
	o := gpt(t.Context(), line)
	require.NotZero(t, o.status, line)
	require.Empty(t, o.stdout, line)
	require.Contains(t, o.stderr, want, line)
	require.Equal(t, 1, strings.Count(o.stderr, "\n"), o.stderr)
}
