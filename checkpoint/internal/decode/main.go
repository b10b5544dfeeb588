// Decode copies the 8-bit float tensors of one safetensors file into another as F32,
// so that scripts/check-transformers.py can compare our reading with Python's.
package main

import (
	"log"
	"os"

	"github.com/octocoral-ml/octocoral/checkpoint"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: decode FROM.safetensors TO.safetensors")
	}
	if err := decode(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func decode(from, to string) error {
	file, err := checkpoint.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	var tensors []checkpoint.Tensor
	for _, name := range file.Names() {
		info, _ := file.Info(name)
		if format, ok := info.DType.Format(); ok && format.Bits() == 8 {
			tensors = append(tensors, checkpoint.Tensor{Name: name, DType: checkpoint.F32, Shape: info.Shape, Load: func() ([]byte, error) {
				values, err := file.Float32(name)
				return checkpoint.FromFloat32(name, values).Data, err
			}})
		}
	}
	return checkpoint.Write(to, tensors, nil)
}
