package dist

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/internal/mpi"
)

// launchedBy makes the settings all that a launcher has left in the environment.
func launchedBy(t *testing.T, settings string) {
	for _, l := range launchers {
		for _, variable := range []string{l.sign, l.rank, l.size, l.localRank} {
			t.Setenv(variable, "")
		}
	}
	for setting := range strings.FieldsSeq(settings) {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
}

const (
	byMPIRun   = " OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_LOCAL_RANK=1 "
	bySRun     = " SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3 SLURM_LOCALID=0 "
	byTorchRun = " TORCHELASTIC_RUN_ID=none WORLD_SIZE=16 RANK=10 LOCAL_RANK=2 "
)

func TestLaunched(t *testing.T) {
	for settings, want := range map[string]Launch{
		"":                              {Size: 1},
		"SLURM_NTASKS=4 SLURM_PROCID=0": {Size: 1}, // a batch script
		"WORLD_SIZE=1":                  {"torchrun", 0, 1, 0},
		byMPIRun:                        {"mpirun", 5, 8, 1},
		bySRun:                          {"srun", 3, 4, 0},
		bySRun + byMPIRun:               {"mpirun", 5, 8, 1},
		bySRun + byTorchRun:             {"torchrun", 10, 16, 2},
		bySRun + "SLURM_STEP_NUM_TASKS=1 WORLD_SIZE=2 RANK=1 LOCAL_RANK=1": {"torchrun", 1, 2, 1},
		bySRun + "PMI_SIZE=2 PMI_RANK=1 MPI_LOCALRANKID=1":                 {"mpiexec", 1, 2, 1},
	} {
		launchedBy(t, settings)
		got, err := Launched()
		require.NoError(t, err, settings)
		assert.Equal(t, want, got, settings)
	}
}

func TestJoinNeverGoesOnAlone(t *testing.T) {
	for _, c := range []struct{ settings, transport, want string }{
		{"WORLD_SIZE=2", "", `RANK is ""`},
		{"PMI_SIZE=2 PMI_RANK=1", "", `MPI_LOCALRANKID is ""`},
		{"WORLD_SIZE=0", "", `WORLD_SIZE is "0"`},
		{bySRun + "SLURM_PROCID=4", "", `SLURM_PROCID is "4"`},
		{byMPIRun + mpi.LibraryVariable + "=" + t.TempDir() + "/libmpi.so", "", "apt install openmpi-bin"},
		{byTorchRun, "", "torchrun started 16 ranks, but ranks on CPUs need Open MPI's mpirun"},
		{bySRun, " MPI ", "needs Open MPI's mpirun"},
		{"", "nccl", "NCCL joins GPUs"},
		{"", "gloo", `unknown transport "gloo"`},
	} {
		launchedBy(t, c.settings)
		_, err := Join(t.Context(), Options{Device: "cpu", Transport: c.transport})
		assert.ErrorContains(t, err, c.want)
	}
}
