package tfevents

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var events = []Event{Header(), Step(300, Scalar{"loss", 2.5}, Scalar{"lr", 0})}

// The records are those that TensorBoard 2.22.0's own RecordWriter makes of the same events.
func TestAFileIsTensorBoards(t *testing.T) {
	const (
		header = "1800000000000000a37f4b220900002040fc54d9411a0d627261696e2e4576656e743a322b353110"
		step   = "2600000000000000734fe3000900002040fc54d94110ac022a180a0b0a046c6f737315000020400a090a026c72150000000095842759"
	)
	assert.Equal(t, header+step, hex.EncodeToString(Append(nil, time.Unix(1_700_000_000, 5e8), events...)))
}

func TestMatchIgnoresOnlyTheWallTime(t *testing.T) {
	header, file := Append(nil, time.Unix(1, 0), Header()), Append(nil, time.Unix(2, 0), events...)
	match := func(file []byte, events ...Event) [2]int {
		count, size := Match(file, events)
		return [2]int{count, size}
	}
	assert.Equal(t, [2]int{2, len(file)}, match(file, events...))
	assert.Equal(t, [2]int{1, len(header)}, match(file[:len(file)-1], events...))
	assert.Equal(t, [2]int{1, len(header)}, match(file, Header(), Step(300, Scalar{"loss", 2.4}, Scalar{"lr", 0})))
	assert.Equal(t, [2]int{}, match(nil, events...))
}
