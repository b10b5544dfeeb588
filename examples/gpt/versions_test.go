package main

import (
	"embed"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// version1 is the checkpoint that the test's command writes with --stop-after 10.
//
//go:embed testdata/version-1.safetensors
var version1 string

func TestResumesFormatVersion1(t *testing.T) {
	enterSandbox(t)
	require.NoError(t, os.Mkdir("out", 0o700))
	write(t, "out/checkpoint.safetensors", version1)
	succeed(t, stateful+"--model tiny --layers 1 --width 8 --heads 2 --context 8 --out out --resume")
	lines := metrics(t, "out")
	require.Len(t, lines, 20)
	assert.Equal(t, 4.674212455749512, *lines[9].Loss)
	// Later steps have the last bits of whichever processor runs them.
	assert.InDelta(t, 4.5126, *lines[10].Loss, 2e-3)
	assert.InDelta(t, 4.1347, *lines[19].Loss, 1e-2)
}

func TestADamagedVersion1IsRefusedByName(t *testing.T) {
	enterSandbox(t)
	require.NoError(t, os.Mkdir("out", 0o700))
	for damaged, want := range map[string]string{
		strings.Replace(version1, `"wte.weight:m"`, `"wte.weight:x"`, 1):         "wte.weight:m",
		strings.Replace(version1, `"adamw.steps":"10"`, `"adamw.steps":"11"`, 1): "corrupt",
	} {
		write(t, "out/checkpoint.safetensors", damaged)
		o := gpt(t.Context(), stateful+"--model tiny --layers 1 --width 8 --heads 2 --context 8 --out out --resume")
		assert.Equal(t, exitFailure, o.status)
		assert.Contains(t, o.stderr, want)
		assert.Equal(t, map[string]string{"checkpoint.safetensors": damaged}, contents(t, "out"))
	}
}

//go:embed testdata/version-1
var version1Folders embed.FS

func TestResumesRunFoldersOfVersion1(t *testing.T) {
	const (
		common = "--data text.txt --device cpu --batch 4 --lr 0.01 --val-rows 4 --steps 8 --resume "
		tiny   = "--model tiny --layers 1 --width 8 --heads 2 --context 8 "
	)
	for name, flags := range map[string]string{
		"folder":  "--model source --recipe bf16 --optimizer fp32",
		"o1":      tiny + "--recipe nvfp4 --optimizer o1 --accumulate 8",
		"overlap": tiny + "--recipe fp8 --optimizer o2 --data text*.txt --val-data text-2.txt",
		"ranks":   tiny + "--recipe fp8-delayed --optimizer o3",
	} {
		t.Run(name, func(t *testing.T) {
			enterSandbox(t)
			write(t, "text-2.txt", strings.Repeat("a soft coral sways in the current. ", 4))
			folders, err := fs.Sub(version1Folders, "testdata/version-1")
			require.NoError(t, err)
			require.NoError(t, os.CopyFS(".", folders))
			before := read(t, name+"/metrics.jsonl")

			// The second leg starts from the checkpoint that the first has migrated.
			for _, leg := range []string{" --stop-after 6", ""} {
				if line := common + flags + " --out " + name + leg; name == "ranks" {
					trainOn(t, 2, line)
				} else {
					succeed(t, "train "+line)
				}
			}
			assert.True(t, strings.HasPrefix(read(t, name+"/metrics.jsonl"), before))
			require.NoError(t, os.Rename(name+".jsonl", "metrics.jsonl"))
			want, got := metrics(t, "."), metrics(t, name)
			require.Len(t, got, 8)
			for step := range want {
				assert.InDelta(t, *want[step].Loss, *got[step].Loss, 5e-3, "step %d", step+1)
			}
			succeed(t, "eval --device cpu --data text.txt --model "+name)
		})
	}
}

func TestReportsOnAComparisonOfVersion1(t *testing.T) {
	enterSandbox(t)
	folders, err := fs.Sub(version1Folders, "testdata/version-1")
	require.NoError(t, err)
	require.NoError(t, os.CopyFS(".", folders))
	want, before := decode[summariesJSON](t, read(t, "compared.json")), contents(t, "compared")
	// The second time, the page that held the times and the settings has been replaced.
	for range 2 {
		o := succeed(t, "report compared --json")
		got := decode[summariesJSON](t, o.stdout)
		assert.Equal(t, want.Runs, got.Runs)
		assert.Equal(t, want.DeviceModel, got.DeviceModel)
		assert.Equal(t, want.Summary[1].Gaps, got.Summary[1].Gaps)
		assert.NotContains(t, o.stdout, `"ms_per_step": null`)
		assert.Contains(t, read(t, "compared/report.html"), "gpt compare --json --model tiny")
		assert.Contains(t, read(t, "compared/report.html"), "h.0.mlp.c_fc")
	}
	after := contents(t, "compared")
	assert.Equal(t, before["metrics.jsonl"], after["metrics.jsonl"])
	assert.Equal(t, before["telemetry.jsonl"], after["telemetry.jsonl"])
	refuse(t, "compare"+quick+"--out compared --resume", "no record of a comparison's settings")
}
