package simd

import "golang.org/x/sys/unix"

// permitAMX asks Linux to save the tile registers of this process's threads.
func permitAMX() bool {
	const archPrctl, requestPermission, tileData = 158, 0x1023, 18 // as on x86-64, where alone this is called
	_, _, failure := unix.Syscall(archPrctl, requestPermission, tileData, 0)
	return failure == 0
}
