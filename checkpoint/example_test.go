package checkpoint_test

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/octocoral-ml/octocoral/checkpoint"
)

func Example() {
	folder, err := os.MkdirTemp("", "checkpoint")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(folder) }()
	path := filepath.Join(folder, "model.safetensors")

	err = checkpoint.Write(path, []checkpoint.Tensor{
		checkpoint.FromFloat32("bias", []float32{0.25, -1}, 2),
		{Name: "weight", DType: checkpoint.F8E4M3, Shape: []int{2, 2}, Data: []byte{0x38, 0xC0, 0x00, 0x7E}},
	}, map[string]string{"step": "100"})
	if err != nil {
		panic(err)
	}

	file, err := checkpoint.Open(path)
	if err != nil {
		panic(err)
	}
	defer func() { _ = file.Close() }()
	fmt.Println(file.Metadata())
	for _, name := range file.Names() {
		info, _ := file.Info(name)
		values, err := file.Float32(name)
		if err != nil {
			panic(err)
		}
		fmt.Println(name, info.DType, info.Shape, values)
	}
	// Output:
	// map[step:100]
	// bias F32 [2] [0.25 -1]
	// weight F8_E4M3 [2 2] [1 -2 0 448]
}
