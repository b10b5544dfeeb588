package dist

import (
	"fmt"
	"os"
	"strconv"
)

// Launch is a process's place in a job.
type Launch struct {
	// Launcher is "mpirun", "mpiexec" (MPICH's), "srun", "torchrun", or "" for none.
	Launcher string
	// Rank counts from 0 among all Size processes, and LocalRank among this machine's.
	Rank, Size, LocalRank int
}

// launchers are in order of precedence: one that starts inside another's job
// inherits that one's variables. sign is set by that launcher alone.
var launchers = []struct{ name, sign, rank, size, localRank string }{
	{"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK"},
	{"mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
	{"mpiexec", "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
	// A batch script has SLURM_NTASKS too, though it is one process.
	{"srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
	{"torchrun", "WORLD_SIZE", "RANK", "WORLD_SIZE", "LOCAL_RANK"},
	{"mpiexec", "PMI_SIZE", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
}

// Launched reads the environment. Without a launcher it gives rank 0 of 1.
func Launched() (Launch, error) {
	for _, l := range launchers {
		// A step of one task is often a shell, or a script that starts the ranks.
		if sign := os.Getenv(l.sign); sign == "" || l.name == "srun" && sign == "1" {
			continue
		}
		var numbers [3]int
		for i, variable := range []string{l.size, l.rank, l.localRank} {
			number, err := strconv.ParseUint(os.Getenv(variable), 10, 20)
			if numbers[i] = int(number); numbers[0] == 1 {
				return Launch{Launcher: l.name, Size: 1}, nil
			}
			if err != nil || numbers[0] == 0 || i > 0 && numbers[i] >= numbers[0] {
				return Launch{Size: 1}, fmt.Errorf("dist: %s is set, as by %s, but %s is %.20q: give the size, and ranks from 0 below it, or unset %[1]s to train alone",
					l.sign, l.name, variable, os.Getenv(variable))
			}
		}
		return Launch{Launcher: l.name, Size: numbers[0], Rank: numbers[1], LocalRank: numbers[2]}, nil
	}
	return Launch{Size: 1}, nil
}
