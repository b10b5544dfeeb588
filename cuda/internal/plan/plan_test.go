package plan

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/quant"
)

func TestPlanLaysOutItsMemory(t *testing.T) {
	p := new(plan)
	first, second := p.scratch(quant.FP32, 1, 65), p.scratch(quant.BF16, 1, 1)
	table := p.table(16, func(dst []byte) { binary.LittleEndian.PutUint64(dst[8:], address(second)) })
	zeros := []backend.Tensor{p.zeroed(quant.FP32, 1, 1), p.zeroed(quant.BF16, 3, 5)}
	const base = 1 << 20
	contents := p.place(base)

	var offsets []uint64
	for _, tensor := range append(zeros, table, first, second) {
		offsets = append(offsets, address(tensor)-base)
	}
	assert.Equal(t, []uint64{0, 256, 512, 768, 1280}, offsets)
	assert.Equal(t, 1536, p.size())
	assert.Equal(t, []uint64{0, base + 1280}, backend.As[uint64](contents)[:2])
}

func TestTableMayFailItsSchedule(t *testing.T) {
	p := new(plan)
	p.table(1, func([]byte) { p.fail(assert.AnError) })
	_, err := p.schedule().Place(backend.Alignment)
	require.ErrorIs(t, err, assert.AnError)
}

func TestBadLaunchesFailThePlan(t *testing.T) {
	for message, launcher := range map[string]func(*plan){
		"argument 1 of k: a kernel cannot take a float64": func(p *plan) { p.launch(variant{entry: "k"}, geometry{}, 1, 0.5) },
		"k: the grid [1 65536 1]":                         func(p *plan) { p.launch(variant{entry: "k"}, geometry{grid: dim3{y: 65536}}) },
		"k: the block [33 32 1]":                          func(p *plan) { p.launch(variant{entry: "k"}, geometry{block: dim3{x: 33, y: 32}}) },
	} {
		p := new(plan)
		launcher(p)
		require.ErrorContains(t, p.err, message)
	}
}

func TestModulesIgnoreEntriesAndTheOrderOfDefines(t *testing.T) {
	p := new(plan)
	p.launch(variant{"products/matmul.cu", "a", []string{"A=1", "B=unsigned int"}}, geometry{})
	p.launch(variant{"products/matmul.cu", "b", []string{"B=unsigned int", "A=1"}}, geometry{})
	p.launch(variant{"products/matmul.cu", "a", []string{"A=2"}}, geometry{})
	require.Len(t, p.schedule().Modules(), 2)
	unit, err := p.schedule().Modules()[0].unit("sm_90a")
	require.NoError(t, err)
	assert.Subset(t, unit.Options, []string{"--gpu-architecture=sm_90a", "--fmad=false", "-DA=1", "-DB=unsigned int"})
}
