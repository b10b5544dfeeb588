package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/cuda"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/hidden"
	"github.com/octocoral-ml/octocoral/internal/mpi"
	"github.com/octocoral-ml/octocoral/internal/ranks"
)

// Options configure [Join]. A zero field takes its default.
type Options struct {
	// Device is as for autograd.Open, except that "auto" and "cuda" deal this
	// machine's GPUs among its ranks.
	Device string
	// Transport is "nccl", "mpi" or "auto", the default: NCCL where every rank has a
	// GPU to itself, and else MPI. A rank on its own uses one only if it is named.
	Transport string
	// Folder is where ranks that mpirun did not start find each other. All must see it.
	Folder string
	// Timeout is the longest that a rank waits for the others: five minutes by
	// default. It must outlast a step, and whatever one rank does alone between steps.
	Timeout time.Duration
}

const (
	auto, overMPI, overNCCL = "auto", "mpi", "nccl"
	defaultTimeout          = 5 * time.Minute
)

// Join opens this rank's device and waits for the other ranks. Under a
// launcher it never goes on alone: what is missing is an error. ctx ends a wait in
// Options.Folder, but not one inside MPI or NCCL.
func Join(ctx context.Context, options Options) (*Group, error) {
	launch, err := Launched()
	if err != nil {
		return nil, err
	}
	options.Transport = cmp.Or(strings.ToLower(strings.TrimSpace(options.Transport)), auto)
	options.Timeout = cmp.Or(options.Timeout, defaultTimeout)
	switch {
	case !slices.Contains([]string{auto, overMPI, overNCCL}, options.Transport):
		return nil, fmt.Errorf("unknown transport %q: use auto, nccl or mpi", options.Transport)
	case options.Timeout < 0:
		return nil, fmt.Errorf("the timeout is %v, but must be positive", options.Timeout)
	}
	g := &Group{launch: launch}
	switch {
	case launch.Size == 1 && options.Transport == auto:
		g.device, err = autograd.Open(options.Device)
	case launch.Launcher == "mpirun":
		err = g.joinByMPI(options)
	default:
		err = g.joinByFolder(ctx, options)
	}
	if err != nil {
		g.Abort()
		return nil, errors.Join(err, g.Close())
	}
	g.groupField = hidden.New(g.link)
	return g, nil
}

func (g *Group) open(name string) (err error) {
	if plain := strings.ToLower(strings.TrimSpace(name)); plain == "" || plain == auto || plain == "cuda" {
		if gpus := len(cuda.Probe().GPUs); gpus > 0 {
			name = fmt.Sprintf("cuda:%d", g.launch.LocalRank%gpus)
		}
	}
	g.device, err = autograd.Open(name)
	return err
}

func (g *Group) use(name string, transport backend.Transport) {
	g.transport, g.link = name, &backend.Link{Rank: g.Rank(), Size: g.Size(), Transport: transport}
	if transport.OnDevice() {
		g.link.Device = g.device.Name()
	}
}

var errNCCLOnCPU = errors.New("NCCL joins GPUs, but the device is the CPU: use a GPU, or the transport mpi under mpirun")

func (g *Group) joinByMPI(options Options) error {
	transport, err := mpi.Join(g.Rank(), g.Size(), options.Timeout)
	if err != nil {
		return err
	}
	g.use(overMPI, transport)
	if err := g.Check(g.open(options.Device)); err != nil {
		return err
	}
	gpu, onGPU := backend.EngineOf(g.device).(backend.NCCLEngine)
	kind, _, _ := strings.Cut(g.device.Name(), ":")
	switch err := g.Agree(map[string]string{"the device": kind, "the transport": options.Transport}); {
	case err != nil || options.Transport == overMPI || !onGPU && options.Transport == auto:
		return err
	case !onGPU:
		return g.Check(errNCCLOnCPU)
	}
	switch shared, err := g.shareAGPU(gpu); {
	case err != nil || shared && options.Transport == auto:
		return err
	case shared:
		return g.Check(errors.New("NCCL needs a GPU for each rank, but two share one: start fewer ranks, or use the transport mpi"))
	}
	var id []byte
	if err = gpu.LoadNCCL(); err == nil && g.Rank() == 0 {
		id, err = gpu.NewNCCLID()
	}
	if err := g.Check(err); err != nil {
		return err
	}
	ids, err := ranks.Gather(g.link, id)
	if err != nil {
		return err
	}
	if transport, err = gpu.JoinNCCL(ids[0], g.Rank(), g.Size(), options.Timeout); err != nil {
		return err
	}
	g.mpi = g.link
	g.use(overNCCL, transport)
	return nil
}

func (g *Group) shareAGPU(gpu backend.NCCLEngine) (bool, error) {
	own, err := gpu.UUID()
	if err := g.Check(err); err != nil {
		return false, err
	}
	each, err := ranks.Gather(g.link, own)
	distinct := map[string]bool{}
	for _, id := range each {
		distinct[string(id)] = true
	}
	return len(distinct) < g.Size(), err
}

func (g *Group) joinByFolder(ctx context.Context, options Options) error {
	if options.Transport == overMPI {
		return errors.New("the transport mpi needs Open MPI's mpirun to start the ranks")
	}
	if err := g.open(options.Device); err != nil {
		return err
	}
	gpu, onGPU := backend.EngineOf(g.device).(backend.NCCLEngine)
	switch {
	case !onGPU && options.Transport == overNCCL:
		return errNCCLOnCPU
	case !onGPU:
		return fmt.Errorf("%s started %d ranks, but ranks on CPUs need Open MPI's mpirun: install it, as with `apt install openmpi-bin`, and start them with that",
			g.launch.Launcher, g.Size())
	}
	if err := gpu.LoadNCCL(); err != nil {
		return err
	}
	var transport backend.Transport
	err := meet(ctx, g.launch, options, gpu.NewNCCLID, func(id []byte) (err error) {
		transport, err = gpu.JoinNCCL(id, g.Rank(), g.Size(), options.Timeout)
		return err
	})
	if transport != nil {
		g.use(overNCCL, transport)
	}
	return err
}
