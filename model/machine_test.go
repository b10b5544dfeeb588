package model

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/recipe"
)

// losses trains a fixture on its own rows.
func losses(t *testing.T, fixture string, build BuildOptions, options MachineOptions, steps int) (all []float64) {
	m, err := Load(t.Context(), "testdata/"+fixture, build)
	require.NoError(t, err)
	rows := expected(t, fixture).Rows
	options.Batch, options.Context = len(rows), len(rows[0].IDs)-1
	machine := training(t, m, options)
	for range steps {
		loss, err := machine.Run(rows...)
		require.NoError(t, err)
		all = append(all, loss)
	}
	return all
}

func TestEveryRecipeTrainsEveryArchitecture(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device *autograd.Device) {
		for _, name := range recipe.Names() {
			for _, fixture := range []string{"llama3", "qwen2", "qwen3"} {
				t.Run(name+"/"+fixture, func(t *testing.T) {
					t.Parallel()
					precision, err := recipe.Named(name)
					require.NoError(t, err)
					all := losses(t, fixture, BuildOptions{Device: device, Recipe: precision}, MachineOptions{}, 8)
					assert.InEpsilon(t, expected(t, fixture).Loss, all[0], 0.1)
					assert.Less(t, all[7], 0.7*all[0])
				})
			}
		}
	})
}

func TestDropoutActsOnlyInTrainingAndRepeats(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device *autograd.Device) {
		run := func(options MachineOptions) []float64 {
			return losses(t, "qwen3", BuildOptions{Device: device}, options, 3)
		}
		dropped := run(MachineOptions{Dropout: 0.2, Seed: 1})
		assert.NotEqual(t, run(MachineOptions{})[0], dropped[0])
		assert.NotEqual(t, run(MachineOptions{Dropout: 0.2, Seed: 2})[0], dropped[0])
		assert.Equal(t, dropped, run(MachineOptions{Dropout: 0.2, Seed: 1, Recompute: true}))
	})
	want := expected(t, "qwen3")
	assert.InDelta(t, want.Loss, lossOf(t, load(t, "testdata/qwen3"), MachineOptions{Dropout: 0.5}, want.Rows), 1e-4)
}

func TestMachineRefusesWhatDoesNotFit(t *testing.T) {
	m := load(t, "testdata/qwen2")
	for _, options := range []MachineOptions{{Context: 65}, {Batch: -1}, {Batch: 1 << 30}, {Dropout: 1}} {
		_, err := m.NewMachine(options)
		require.Error(t, err, options)
	}
	machine := training(t, m, MachineOptions{Context: 2})
	for want, rows := range map[string][]Row{
		"more than the machine's batch": {{IDs: []int32{1, 2}}, {IDs: []int32{1, 2}}},
		"at most 3 tokens":              {{IDs: []int32{1, 2, 3, 4}}},
		"a mark for each":               {{IDs: []int32{1, 2}, Counts: []bool{true}}},
		"no token to predict":           {{IDs: []int32{1, 2}, Counts: []bool{true, false}}},
		"96":                            {{IDs: []int32{1, 96}}},
	} {
		_, err := machine.Run(rows...)
		require.ErrorContains(t, err, want)
	}
	_, err := machine.RunBatch(Batch{IDs: []int32{1}})
	require.ErrorContains(t, err, "takes 2 of each")
}
