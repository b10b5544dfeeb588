package main

import (
	"encoding/binary"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// readEvents splits a file's whole records into their wall times and the rest of their events.
func readEvents(file string) (times []float64, events []string) {
	const head, stamp, tail = 12, 9, 4
	for rest := []byte(file); len(rest) >= head; {
		end := head + int(binary.LittleEndian.Uint64(rest))
		if end+tail > len(rest) {
			break
		}
		times = append(times, math.Float64frombits(binary.LittleEndian.Uint64(rest[head+1:])))
		events, rest = append(events, string(rest[head+stamp:end])), rest[end+tail:]
	}
	return times, events
}

func timeless(file string) []string {
	_, events := readEvents(file)
	return events
}

func TestTensorBoardIsLive(t *testing.T) {
	enterSandbox(t)
	const path = "out/tensorboard/fp8-delayed,seed=1/events.out.tfevents.gpt"
	start := time.Now()
	child := startAndAwait(t, endless+" --save-every 2", 5)
	times, _ := readEvents(read(t, path))
	require.Greater(t, len(times), 5, "the header and five steps")
	kill(t, child)
	for _, at := range times {
		assert.InDelta(t, start.Unix(), at, 3600)
	}

	_, recorded := savedStep(t)
	requireCatchesUp(t, recorded+2)
	resumed, _ := readEvents(read(t, path))
	assert.Equal(t, times[:5], resumed[:5], "steps before the checkpoint keep their times")
}
