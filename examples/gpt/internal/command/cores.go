package command

import (
	"fmt"
	"hash/crc32"
	"os"
	"regexp"
	"runtime"

	"github.com/octocoral-ml/octocoral/autograd"
)

// shareCores divides a set of cores among the CPU ranks that may all run on it. Their
// threads spin between kernels, so more threads than cores slow every rank.
func (s *setup) shareCores() (err error) {
	if s.group.Size() == 1 || !s.onCPU() {
		return nil
	}
	own, each := coreSet(), make([]float64, s.group.Size())
	each[s.group.Rank()] = own
	if err := s.group.Sum(each); err != nil || os.Getenv("GOMAXPROCS") != "" {
		return err
	}
	sharers := 0
	for _, theirs := range each {
		if theirs == own {
			sharers++
		}
	}
	if sharers == 1 && runtime.NumCPU() <= threadsPerCore {
		s.notify("rank 0 is bound to one core: if its machine has more cores than ranks, give mpirun --bind-to none")
	}
	// A CPU counts its threads when it is opened, and needs no closing.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0)/sharers, 1))
	s.device, err = autograd.Open(s.device.Name())
	return err
}

const threadsPerCore = 2

// coreSet is a checksum of the machine's name and of the cores that this process may use.
func coreSet() float64 {
	host, _ := os.Hostname()
	status, _ := os.ReadFile("/proc/self/status")
	return float64(crc32.ChecksumIEEE(fmt.Append(regexp.MustCompile(`Cpus_allowed:.*`).Find(status), host)))
}
