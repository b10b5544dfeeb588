package tfevents

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The records are those that TensorBoard 2.22.0's own RecordWriter makes of the same events.
func TestAFileIsTensorBoards(t *testing.T) {
	const (
		header = "0f000000000000006d532b091a0d627261696e2e4576656e743a32fc985129"
		step   = "1d00000000000000602fdf2310ac022a180a0b0a046c6f737315000020400a090a026c721500000000a30020b3"
	)
	assert.Equal(t, header+step, hex.EncodeToString(AppendStep(Header(), 300, Scalar{"loss", 2.5}, Scalar{"lr", 0})))
}
