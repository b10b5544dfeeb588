package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/cuda"
	"github.com/octocoral-ml/octocoral/recipe"
)

func TestBadInputCostsOneLineAndLeavesNothing(t *testing.T) {
	enterSandbox(t)
	write(t, "empty.txt", "")
	write(t, "short.txt", "sixteen bytes...")
	writeTokens(t, "beyond.bin", 255, 256)
	cases := map[string]string{
		"--recipes fp8,fp7":              "fp7",
		"--recipes fp8,FP8":              "given twice",
		"--recipes fp8:layer.h.9.*=bf16": "matches no layer",
		"--data missing.txt":             `no file "missing.txt"`,
		"--data=":                        "--data",
		"--data empty.txt":               "is empty",
		"--data short.txt":               "shorter than one window of 17",
		"--val-data short.txt":           "--val-data",
		"--model huge":                   `unknown model "huge"`,
		"--model .":                      "config.json",
		"--layers 2":                     `the model in "small" has 1`,
		"--model tiny --heads 3":         "--width = 128 does not divide into --heads = 3",
		"--model tiny --context 0":       "--context",
		"--model tiny --width 1000000":   "over the limit",
		"--model tiny --vocabulary 300":  "no tokenizer fits",
		"--data beyond.bin":              "token 256 at position 1",
		"--optimizer o4":                 "o4",
		"--device tpu":                   "tpu",
		"--device cuda:99":               "GPU",
		"--out text.txt":                 "--out",
		"--steps 0":                      "--steps",
		"--steps many":                   "--steps",
		"--batch -1":                     "--batch",
		"--accumulate 0":                 "--accumulate",
		"--seeds 0":                      "--seeds",
		"--lr 0":                         "--lr",
		"--lr NaN":                       "--lr",
		"--lr 1e-50":                     "--lr is 1e-50",
		"--weight-decay 1e-50":           "0 in float32",
		"--clip 1e-50":                   "0 in float32",
		"--out --overwrite":              "--out: it has no value",
		"--data --json":                  "--data: it has no value",
		"--val-data ./text.txt":          "nothing to train on",
		"--clip -1":                      "--clip",
		"--colour":                       "--colour",
	}
	if len(cuda.Probe().GPUs) == 0 {
		cases["--device cuda"] = "no CUDA GPU"
	}
	for flags, want := range cases {
		refuse(t, "compare"+quick+flags, want)
		require.NoDirExists(t, "runs", flags)
	}
}

func TestNumbersAreDecimal(t *testing.T) {
	enterSandbox(t)
	run := decode[runJSON](t, succeed(t, "train"+quick+"--json --steps 010 --seed 09").stdout)
	assert.Equal(t, 10, run.Steps)
	assert.Equal(t, 9, run.Seed)
	succeed(t, "train"+quick+"--out=--overwrite")
	assert.DirExists(t, "--overwrite")
}

func TestHelpRunsNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	assert.Contains(t, succeed(t, "--help").stdout, "doctor")
	assert.Contains(t, succeed(t, "compare --help").stdout, "--recipes")
	assert.NoDirExists(t, "runs")
}

func TestBench(t *testing.T) {
	type benchJSON struct {
		MsPerStep  float64 `json:"ms_per_step"`
		TokensPerS float64 `json:"tokens_per_s"`
		PeakGiB    float64 `json:"peak_gib"`
		FirstStepS float64 `json:"first_step_s"`
		Ledger     []struct {
			Name         string
			Bytes        float64
			PerParameter float64 `json:"bytes_per_parameter"`
		}
	}
	onEachDevice(t, func(t *testing.T, device string) {
		enterSandbox(t)
		line := "bench --model small --batch 3 --accumulate 2 --steps 2 --warmup 1 --device " + device
		for level, most := range map[string]float64{"fp32": 16, "o1": 11, "o2": 6, "o3": 7} {
			result := decode[benchJSON](t, succeed(t, line+" --json --optimizer "+level).stdout)
			assert.InEpsilon(t, 2*3*16, result.TokensPerS*result.MsPerStep/1000, 1e-9)
			assert.Positive(t, result.FirstStepS)
			bytes := map[string]float64{}
			for _, item := range result.Ledger {
				if bytes[item.Name] = item.Bytes; item.Name == "state" {
					assert.InDelta(t, most-0.5, item.PerParameter, 0.5, level)
				}
			}
			assert.Positive(t, bytes["copies"])
			assert.Equal(t, bytes["total"], bytes["state"]+bytes["scales"]+bytes["copies"]+bytes["activations"]+bytes["workspace"])
			assert.GreaterOrEqual(t, result.PeakGiB*(1<<30), bytes["total"])
		}
		assert.Contains(t, succeed(t, line).stdout, "cast copies")
		long := decode[benchJSON](t, succeed(t, line+" --json --optimizer o2 --accumulate 5").stdout)
		perParameter := map[string]float64{}
		for _, item := range long.Ledger {
			perParameter[item.Name] = item.PerParameter
		}
		assert.InDelta(t, 9.5, perParameter["state"], 0.5, "the sums take 4 bytes more")
	})
}

func TestDoctor(t *testing.T) {
	result := decode[struct {
		Devices []struct {
			Name, Model      string
			Native, Emulated []string
		}
		Dist map[string]struct{ Version, Problem string }
	}](t, succeed(t, "doctor --json").stdout)
	require.Len(t, result.Devices, 1+len(cuda.Probe().GPUs))
	cpu := result.Devices[0]
	assert.Equal(t, "cpu", cpu.Name)
	native := []string{"fp32"}
	if strings.Contains(cpu.Model, "+AMX") || strings.Contains(cpu.Model, "+BF16") {
		native = append(native, "bf16")
	}
	assert.Equal(t, native, cpu.Native)
	assert.Len(t, cpu.Emulated, len(recipe.Names())-len(native))
	for _, name := range []string{"mpi", "nccl"} {
		assert.NotEmpty(t, result.Dist[name].Version+result.Dist[name].Problem, name)
	}
	assert.Regexp(t, `(?s)cuBLASLt.*Open MPI.*NCCL`, succeed(t, "doctor").stdout)
}
