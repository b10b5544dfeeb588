package cpu

import (
	"os"
	"strconv"
)

func tune(name string, value int) int {
	if n, err := strconv.Atoi(os.Getenv("T_" + name)); err == nil {
		return n
	}
	return value
}
