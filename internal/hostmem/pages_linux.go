package hostmem

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// PreferHugePages asks for pages of 2 MiB behind memory that is not written yet. With small ones, a
// pass over a model's weights waits for the page tables as well, twice over in a virtual machine.
func PreferHugePages(memory []byte) {
	const least, page = 64 << 10, 2 << 20
	if len(memory) < least {
		return
	}
	// A page must be asked for whole before its first write, so the advice covers the neighbours too.
	start := uintptr(unsafe.Pointer(&memory[0]))
	first, end := start&^(page-1), (start+uintptr(len(memory))+page-1)&^(page-1)
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, first, end-first, unix.MADV_HUGEPAGE) // it is only advice
}
