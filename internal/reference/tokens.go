package reference

import (
	"cmp"
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/numeric"
)

func embed(k *backend.Embed) {
	cols := k.Out.Cols
	table, positions, out := download(k.Table).Dequantize(), load(k.Positions), make([]float64, k.Out.Len())
	for i, id := range backend.Elements[int32](k.IDs) {
		addScaled(out[i*cols:][:cols], 1, table[int(id)*cols:])
		if positions != nil {
			addScaled(out[i*cols:][:cols], 1, positions[k.Position(i)*cols:])
		}
	}
	store(k.Out, out)
}

func embedBackward(k *backend.EmbedBackward) {
	cols := k.DOut.Cols
	dOut, dTable, dPositions := load(k.DOut), make([]float64, k.DTable.Len()), make([]float64, k.DPositions.Len())
	for i, id := range backend.Elements[int32](k.IDs) {
		if k.DTable.Present() {
			addScaled(dTable[int(id)*cols:][:cols], 1, dOut[i*cols:])
		}
		if k.DPositions.Present() {
			addScaled(dPositions[i%k.Period*cols:][:cols], 1, dOut[i*cols:])
		}
	}
	storeGradient(k.DTable, dTable)
	storeGradient(k.DPositions, dPositions)
}

func crossEntropy(k *backend.CrossEntropy) {
	cols := k.Logits.Cols
	logits, losses := make([]float64, k.Logits.Len()), make([]float64, k.Logits.Rows)
	logSums := make([]float64, k.Logits.Rows)
	addTo(logits, k.Logits)
	for i, target := range backend.Elements[int32](k.Targets) {
		row := logits[i*cols:][:cols]
		if !k.Counts(i) {
			clear(row)
			logSums[i] = math.MaxFloat32
			continue
		}
		wanted := row[target]
		logSums[i] = softmax(row)
		losses[i] = logSums[i] - wanted
		row[target]--
		for c := range row {
			row[c] *= float64(k.Scale())
		}
	}
	store(k.Losses, losses)
	if k.LogSums.Present() {
		store(k.LogSums, logSums)
	}
	if k.GradScale != 0 {
		store(k.Logits, logits)
	}
}

func largest(k *backend.Largest, control *backend.Control) {
	for row := range k.In.Rows {
		var entries []backend.Entry
		for column, value := range load(k.In.Row(row)) {
			if entries = append(entries, backend.Entry{Column: int32(column), Value: value + 0}); !numeric.Finite(value) {
				control.NonFinite = 1
			}
		}
		slices.SortStableFunc(entries, func(a, b backend.Entry) int { return cmp.Compare(b.Value, a.Value) })
		copy(backend.Elements[backend.Entry](k.Out.Slice(row, 1)), entries)
	}
}
