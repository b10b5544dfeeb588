package plan

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/octocoral-ml/octocoral/cuda/internal/driver"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/dylib"
)

const tensorMapBytes, tensorMapAlignment = 128, 64

type tensorMapAPI struct {
	Encode func(tensorMap []byte, dataType int32, rank uint32, address uint64, sizes, strides []uint64, box, steps []uint32,
		interleave, swizzle, promotion, fill int32) driver.Result `c:"cuTensorMapEncodeTiled"`
}

// tensorMapEncoder binds the driver that the engine has loaded.
var tensorMapEncoder = sync.OnceValues(func() (*tensorMapAPI, error) {
	library, err := dylib.Open("libcuda.so.1")
	if err != nil {
		return nil, fmt.Errorf("the CUDA driver: %w", err)
	}
	api := new(tensorMapAPI)
	return api, library.Bind(api)
})

// tensorMaps returns a table with a map for Hopper's copy engine in the place of each
// BF16 or FP8 part that is present. A box is boxRows rows of 128 bytes.
func (p *plan) tensorMaps(sequences, boxRows int, parts ...backend.Columns) backend.Tensor {
	return p.table(len(parts)*tensorMapBytes, func(dst []byte) {
		for i, c := range parts {
			if !c.Present() {
				continue
			}
			if err := encodeTensorMap(dst[i*tensorMapBytes:], c, sequences, boxRows); err != nil {
				p.fail(err)
			}
		}
	})
}

// encodeTensorMap describes c as sequences x tokens x columns, so that a box
// that runs past its sequence gets zeros, not the next one's tokens.
func encodeTensorMap(dst []byte, c backend.Columns, sequences, boxRows int) error {
	const plain, swizzle128, fetch128, zeros = 0, 3, 2, 0 // from cuda.h, as are the types
	bits := c.Format.Bits()
	dataType := map[int]int32{8: 0, 16: 9}[bits]
	api, err := tensorMapEncoder()
	if err != nil {
		return err
	}
	room := make([]byte, tensorMapBytes+tensorMapAlignment)
	aligned := room[-uintptr(unsafe.Pointer(&room[0]))%tensorMapAlignment:][:tensorMapBytes]
	tokens := c.Rows / sequences
	sizes := []uint64{uint64(c.Count), uint64(tokens), uint64(sequences)}
	strides := []uint64{uint64(c.RowSize()), uint64(tokens * c.RowSize())}
	box, steps := []uint32{uint32(128 * 8 / bits), uint32(boxRows), 1}, []uint32{1, 1, 1}
	result := api.Encode(aligned, dataType, 3, address(c.Row(0)), sizes, strides, box, steps, plain, swizzle128, fetch128, zeros)
	if result != driver.Success {
		return fmt.Errorf("describing %d x %d x %d values to the copy engine: CUDA error %d", sequences, tokens, c.Count, result)
	}
	copy(dst, aligned)
	return nil
}
