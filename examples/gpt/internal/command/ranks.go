package command

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"

	"github.com/octocoral-ml/octocoral/dist"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/resume"
	"github.com/octocoral-ml/octocoral/examples/gpt/internal/trainer"
	"github.com/octocoral-ml/octocoral/model"
)

// RankFlags matter where mpirun, srun or torchrun starts several processes.
type RankFlags struct {
	Transport   string        `group:"Under a launcher" help:"auto, nccl or mpi." default:"auto"`
	RankTimeout time.Duration `group:"Under a launcher" help:"How long a rank waits for the others before it ends the job." default:"5m" placeholder:"TIME"`
}

// join finds the other ranks, if there are any.
func join(ctx context.Context, flags StepFlags, folder string) (*dist.Group, error) {
	if flags.RankTimeout <= 0 {
		return nil, fmt.Errorf("--rank-timeout is %v: give a time above 0, such as 5m", flags.RankTimeout)
	}
	if launch, _ := dist.Launched(); launch.Size > 1 && launch.Launcher != "mpirun" && folder == "" {
		return nil, fmt.Errorf("%s started %d ranks: give --out a folder that all can see, or on CPUs start them with Open MPI's mpirun", launch.Launcher, launch.Size)
	}
	group, err := dist.Join(ctx, dist.Options{Device: flags.Device, Transport: flags.Transport, Folder: folder, Timeout: flags.RankTimeout})
	return group, interrupted(err)
}

// shareConsole silences all ranks but 0. It also explains a stop that the ranks cannot
// agree on, which is how mpirun ends a job that has lost one.
func (s *setup) shareConsole(ctx context.Context, console *Console) {
	const patience = 150 * time.Millisecond // under Open MPI 5, SIGKILL follows SIGTERM by 250 ms
	// One of the first two outlives any single death.
	if stderr, rank := console.Err, s.group.Rank(); s.group.Size() > 1 && rank < 2 {
		context.AfterFunc(ctx, func() {
			if time.Sleep(patience); !s.stopping.Load() {
				fmt.Fprintf(stderr, "gpt: rank %d was told to stop, and is waiting for the step to end on all ranks. "+
					"If the job ends first, the run goes on from its last checkpoint with --resume.\n", rank)
			}
		})
	}
	if s.group.Rank() > 0 {
		console.Out, console.Err = io.Discard, io.Discard
	}
}

// refuseRanks is for a command that has no use for more than one process.
func refuseRanks() error {
	launch, err := dist.Launched()
	if launch.Size > 1 {
		return fmt.Errorf("%s started %d ranks, but this command runs in one process: start it without a launcher", launch.Launcher, launch.Size)
	}
	return err
}

// start is where the ranks meet once each has checked its input. One that failed
// before it meets the others in close.
func (s *setup) start(settings []resume.Setting) error {
	s.phase = working
	if err := s.group.Check(nil); err != nil {
		return err
	}
	flags := map[string]string{}
	for _, setting := range settings {
		flags[setting.Label()] = setting.Value
	}
	return s.group.Agree(flags)
}

// onFirstRank runs what only rank 0 does, and tells all how it went.
func (s *setup) onFirstRank(work func() error) (err error) {
	if s.group.Rank() == 0 {
		err = work()
	}
	return s.group.Check(err)
}

// closeTrainer gathers sharded weights, unless a failure leaves no rank to give them.
func (s *setup) closeTrainer(t *trainer.Trainer, err error) error {
	if err == nil {
		return t.Close()
	}
	s.group.Abort()
	if closeErr := t.Close(); !errors.Is(closeErr, dist.ErrLost) {
		return errors.Join(err, closeErr)
	}
	return err
}

// compareWeights makes sure that the ranks trained one model, as nothing else would show a drift.
func (s *experiment) compareWeights(m *model.Model) error {
	if s.group.Size() == 1 {
		return nil
	}
	digest := crc32.NewIEEE()
	for _, p := range m.Params() {
		values, err := p.Read()
		if err == nil {
			err = binary.Write(digest, binary.LittleEndian, values)
		}
		if err != nil {
			return err
		}
	}
	sum := fmt.Sprintf("%08x", digest.Sum32())
	if err := s.group.Agree(map[string]string{"the weights' checksum": sum}); err != nil {
		return fmt.Errorf("after training: %w", err)
	}
	s.console.sayf("All %d ranks hold the same weights (CRC-32 %s).", s.group.Size(), sum)
	return nil
}

func setting(flag string, value any) resume.Setting {
	return resume.Setting{Flag: flag, Value: fmt.Sprint(value)}
}

// optional is a setting that older checkpoints lack, since they all had its usual value.
func optional[T any](flag string, value, usual T) resume.Setting {
	return resume.Setting{Flag: flag, Value: fmt.Sprint(value), Usual: fmt.Sprint(usual)}
}
