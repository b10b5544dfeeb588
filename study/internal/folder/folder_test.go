package folder

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/study/internal/report"
)

func open(t *testing.T, path string) *Folder {
	t.Helper()
	f, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.Close()) })
	return f
}

func twoSteps(recipe string) report.Run {
	run := report.NewRun(recipe, 1)
	report.AddStep(&run, report.Metrics{Step: 1, Loss: 3})
	report.AddStep(&run, report.Metrics{Step: 2, Loss: 2})
	return run
}

func writeEvents(t *testing.T, f *Folder, run report.Run) []byte {
	t.Helper()
	events, err := f.OpenEvents(run)
	require.NoError(t, err)
	require.NoError(t, events.Close())
	content, err := os.ReadFile(f.pathOf(eventsName(run)))
	require.NoError(t, err)
	return content
}

func TestEachRecipeGetsAPortableFolderOfItsOwn(t *testing.T) {
	f, long := open(t, t.TempDir()), strings.Repeat("fp4:k=2", 50)
	recipes := []string{"fp4:k=2", "fp4:layer.h.*=fp8", "fp4:layer.h.?=fp8", "fp4:layer.[/../]*=fp8", long + "1", long + "2", "@../A.json", "@../a.json"}
	for _, recipe := range recipes {
		writeEvents(t, f, twoSteps(recipe))
	}
	require.Len(t, f.heldEvents(), len(recipes))
	for _, name := range f.heldEvents() {
		assert.Regexp(t, `^tensorboard/[a-z_][a-z0-9_.,=-]{1,150}/events.out.tfevents.gpt$`, filepath.ToSlash(name))
	}
	assert.DirExists(t, f.pathOf("tensorboard/fp4,k=2,seed=1"))
}

func TestEventsThatStayKeepTheirWallTimes(t *testing.T) {
	f, run := open(t, t.TempDir()), twoSteps("fp8")
	whole := writeEvents(t, f, run)
	assert.Equal(t, whole, writeEvents(t, f, run))
	run.History = run.History[:1]
	cut := writeEvents(t, f, run)
	require.Less(t, len(cut), len(whole))
	assert.Equal(t, whole[:len(cut)], cut)
}

func TestClearTakesOnlyAStudysFiles(t *testing.T) {
	f := open(t, filepath.Join(t.TempDir(), "[a]"))
	writeEvents(t, f, twoSteps("fp8"))
	writeEvents(t, f, twoSteps("fp4"))
	assert.Contains(t, f.Occupant(), eventsFile)
	theirs := f.pathOf("tensorboard/fp8,seed=1/events.out.tfevents.theirs")
	require.NoError(t, os.WriteFile(theirs, nil, 0o600))
	require.NoError(t, f.Save(telemetryFile, nil))
	assert.Equal(t, telemetryFile, f.Occupant())
	require.NoError(t, f.Clear())
	assert.Empty(t, f.Occupant())
	assert.FileExists(t, theirs)
	assert.NoDirExists(t, f.pathOf("tensorboard/fp4,seed=1"))
}

func TestTelemetryFiles(t *testing.T) {
	f, run := open(t, t.TempDir()), twoSteps("fp8")
	run.Casts = []report.Cast{{Step: 2, Layer: "h.0.mlp.c_fc", Tensor: "input", Format: "BF16", Amax: 4, Scale: 1, Flushed: 0.25, SNR: report.Number(math.Inf(1))}}
	require.NoError(t, f.EndCurves(run))
	text, err := os.ReadFile(f.pathOf(telemetryFile))
	require.NoError(t, err)
	assert.JSONEq(t, `{"recipe":"fp8","seed":1,"step":2,"layer":"h.0.mlp.c_fc","tensor":"input","format":"BF16",
		"amax":4,"scale":1,"flushed":0.25,"saturated":0,"snr_db":null}`, string(text))
	assert.Contains(t, string(writeEvents(t, f, run)), "flushed/input/h.0.mlp.c_fc\x15\x00\x00\x80\x3e", "the tag, and 0.25")
}

func TestAFolderWithNoStepsCanBeUsedAgain(t *testing.T) {
	path := t.TempDir()
	for range 2 {
		f, err := Open(path)
		require.NoError(t, err)
		assert.Empty(t, f.Occupant())
		_, err = Open(path)
		require.ErrorContains(t, err, "in use by another command")
		require.NoError(t, f.Close())
	}
}

func TestNewMetricsKeepTheLock(t *testing.T) {
	f := open(t, t.TempDir())
	require.NoError(t, f.SetCurves([]report.Run{twoSteps("fp8")}))
	require.NoError(t, f.SetCurves([]report.Run{twoSteps("bf16"), twoSteps("fp8")}))
	_, err := Open(f.Path)
	require.ErrorContains(t, err, "in use by another command")
}
