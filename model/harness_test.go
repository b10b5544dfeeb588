package model

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/optim"
)

// find fails the test on any notice.
func find(t *testing.T, name string) (Source, error) {
	return Find(t.Context(), name, FindOptions{Notify: func(notice string) { t.Error(notice) }})
}

func load(t *testing.T, name string) *Model {
	m, err := Load(t.Context(), name, BuildOptions{Seed: 1})
	require.NoError(t, err)
	return m
}

func save(t *testing.T, m *Model, options SaveOptions) (folder string) {
	folder = t.TempDir()
	require.NoError(t, m.Save(folder, options))
	return folder
}

func copyOf(t *testing.T, fixture string) (folder string) {
	folder = t.TempDir()
	require.NoError(t, os.CopyFS(folder, os.DirFS(filepath.Join("testdata", fixture))))
	return folder
}

func weightsOf(t *testing.T, m *Model) map[string][]float32 {
	all := map[string][]float32{}
	for _, p := range m.Params() {
		var err error
		all[p.Name()], err = p.Read()
		require.NoError(t, err)
	}
	return all
}

func requireLoads(t *testing.T, want *Model, folder string) {
	source, err := find(t, folder)
	require.NoError(t, err)
	require.Equal(t, want.config, source.Config)
	require.Equal(t, weightsOf(t, want), weightsOf(t, load(t, folder)))
}

func readJSON(t *testing.T, path string) (object settings) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &object))
	return object
}

// editJSON removes the key if the value is "".
func editJSON(t *testing.T, path, key, value string) {
	object := readJSON(t, path)
	if object[key] = json.RawMessage(value); value == "" {
		delete(object, key)
	}
	text, err := json.Marshal(object)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, text, 0o600))
}

func editConfig(t *testing.T, folder, key, value string) {
	editJSON(t, filepath.Join(folder, configFile), key, value)
}

// training returns a machine with AdamW, which is closed with the test.
func training(t *testing.T, m *Model, options MachineOptions) *Machine {
	solver, err := optim.NewAdamW(optim.AdamWOptions{Rate: 0.01})
	require.NoError(t, err)
	options.Solver = solver
	machine, err := m.NewMachine(options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(machine.Close(), solver.Close())) })
	return machine
}

func lossOf(t *testing.T, m *Model, options MachineOptions, rows []Row) float64 {
	options.Batch = len(rows)
	machine, err := m.NewMachine(options)
	require.NoError(t, err)
	loss, err := machine.Run(rows...)
	require.NoError(t, errors.Join(err, machine.Close()))
	return loss
}
