package resume

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/octocoral-ml/octocoral/checkpoint"
	"github.com/octocoral-ml/octocoral/study"
)

// The history has a row for each step: loss, learning rate, gradient norm, validation loss.
const (
	historyType    = checkpoint.DType("F64")
	historyColumns = 4
)

// notValidated is in the last column of a step that no validation followed: no loss is negative.
const notValidated = -1

func encodeHistory(lines []study.Metrics) checkpoint.Tensor {
	stored := make([]byte, 0, 8*historyColumns*len(lines))
	for _, line := range lines {
		row := [historyColumns]study.Number{line.Loss, line.Rate, line.GradNorm, notValidated}
		if line.ValLoss != nil {
			row[3] = *line.ValLoss
		}
		for _, number := range row {
			stored = binary.LittleEndian.AppendUint64(stored, math.Float64bits(float64(number)))
		}
	}
	return checkpoint.Tensor{Name: historyName, DType: historyType, Shape: []int{len(lines), historyColumns}, Data: stored}
}

func decodeHistory(stored []byte) (lines []study.Metrics) {
	for row := range slices.Chunk(stored, 8*historyColumns) {
		column := func(i int) study.Number {
			return study.Number(math.Float64frombits(binary.LittleEndian.Uint64(row[8*i:])))
		}
		line := study.Metrics{Step: len(lines) + 1, Loss: column(0), Rate: column(1), GradNorm: column(2)}
		if column(3) != notValidated {
			line.ValLoss = new(column(3))
		}
		lines = append(lines, line)
	}
	return lines
}
