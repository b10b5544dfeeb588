package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/octocoral-ml/octocoral/cuda/internal/cublaslt"
	"github.com/octocoral-ml/octocoral/cuda/internal/driver"
	"github.com/octocoral-ml/octocoral/cuda/internal/nvrtc"
	"github.com/octocoral-ml/octocoral/internal/dylib"
	"github.com/octocoral-ml/octocoral/internal/pose"
)

// ErrNoGPU reports that there is no NVIDIA driver, or that it finds no device.
// Any other error from Open concerns a GPU that is there.
var ErrNoGPU = errors.New("no CUDA GPU")

const installDriver = "install NVIDIA's driver, release 525 or later"

// system is the three libraries, each loaded when first asked for. Their errors
// are one line with the cause and the mend.
type system struct {
	driver func() (*startedDriver, error)
	// These take a GPU's compute capability, or 0, and pass over what is too old for it.
	compiler func(capability int) (*nvrtc.Compiler, error)
	blas     func(capability int) (*cublaslt.Library, error)
	pose     *int
}

var installed = newSystem(driver.Load, nvrtc.Load, cublaslt.Load, &pose.Capability)

func newSystem(loadDriver func() (*driver.Driver, error), loadCompiler func(int, int) (*nvrtc.Compiler, error),
	loadBLAS func(int, int) (*cublaslt.Library, error), pose *int,
) *system {
	s := &system{pose: pose, driver: sync.OnceValues(func() (*startedDriver, error) { return startDriver(loadDriver) })}
	s.compiler = toolkitLibrary(s, "NVRTC", "cuda-nvrtc", loadCompiler)
	s.blas = toolkitLibrary(s, "cuBLASLt", "cublas", loadBLAS)
	return s
}

// startedDriver is an initialised driver that has at least one device.
type startedDriver struct {
	*driver.Driver
	major, minor int // the newest CUDA that it runs
	devices      int
}

func startDriver(load func() (*driver.Driver, error)) (*startedDriver, error) {
	d, err := load()
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return nil, fmt.Errorf("%w: CUDA is an %w; use Linux or the CPU", ErrNoGPU, err)
	case errors.Is(err, dylib.ErrNotFound):
		return nil, fmt.Errorf("%w: libcuda.so.1 was not found; %s, or use the CPU", ErrNoGPU, installDriver)
	case err != nil:
		return nil, fmt.Errorf("%w; %s", err, installDriver)
	}
	var version, devices int32
	result := d.Init(0)
	if result == driver.Success {
		result = cmp.Or(d.Version(&version), d.DeviceCount(&devices))
	}
	started := &startedDriver{d, int(version / 1000), int(version % 1000 / 10), int(devices)}
	switch {
	case result == driver.StubLibrary:
		return nil, fmt.Errorf("%w: %s is a stub for linking; take its folder off LD_LIBRARY_PATH, or %s", ErrNoGPU, d.Path, installDriver)
	case result == driver.NoDevice, result == driver.Success && devices == 0:
		return nil, fmt.Errorf("%w: the driver finds no device; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the CPU", ErrNoGPU)
	case result != driver.Success:
		return nil, fmt.Errorf("%w; check nvidia-smi, and reboot if the driver was just updated", d.Check(result, "starting the CUDA driver"))
	case started.major < 12:
		return nil, fmt.Errorf("the driver runs CUDA %d.%d, and 12.0 is needed; %s", started.major, started.minor, installDriver)
	}
	return started, nil
}

// driverMajor returns the major version of CUDA that the driver runs, or 0.
func (s *system) driverMajor() int {
	if d, err := s.driver(); err == nil {
		return d.major
	}
	return 0
}

// testedWheels are the versions that have run on a GPU.
var testedWheels = map[string]string{"cuda-nvrtc": "13.0.*", "cublas": "13.1.*"}

// installToolkit says how to get a library, given the stem of its wheel's name.
func (s *system) installToolkit(wheel string) string {
	requirement := "nvidia-" + wheel + "==" + testedWheels[wheel]
	if s.driverMajor() == 12 {
		requirement = "nvidia-" + wheel + "-cu12"
	}
	return fmt.Sprintf("run `pip install --upgrade '%s'`, or point CUDA_HOME at a recent CUDA toolkit", requirement)
}

func toolkitLibrary[L any](s *system, name, wheel string, load func(driverMajor, capability int) (L, error)) func(int) (L, error) {
	explained := func(capability int) (L, error) {
		library, err := load(s.driverMajor(), capability)
		switch {
		case err == nil:
			return library, nil
		case errors.Is(err, errors.ErrUnsupported):
			return library, fmt.Errorf("loading %s is an %w; use Linux", name, err)
		case !errors.Is(err, dylib.ErrNotFound):
			return library, fmt.Errorf("%s is unusable: %w; %s", name, err, s.installToolkit(wheel))
		case s.driverMajor() == 12:
			return library, fmt.Errorf("%s 12 was not found, and the driver runs no later one; %s", name, s.installToolkit(wheel))
		default:
			return library, fmt.Errorf("%s 12 or 13 was not found; %s", name, s.installToolkit(wheel))
		}
	}
	var loaded sync.Map
	return func(capability int) (L, error) {
		once, _ := loaded.LoadOrStore(capability, sync.OnceValues(func() (L, error) { return explained(capability) }))
		return once.(func() (L, error))()
	}
}

// hardware is what the driver tells of one GPU.
type hardware struct {
	ordinal         int
	device          int32
	model           string
	capability      int // 90 for 9.0
	actual          int // another only while a test has the GPU pose as an older one
	multiprocessors int
	memory          int64
}

func (h hardware) name() string { return fmt.Sprintf("cuda:%d", h.ordinal) }

func (h hardware) capabilityText() string {
	return fmt.Sprintf("%d.%d", h.capability/10, h.capability%10)
}

// arch returns the generation whose kernels the GPU runs. Hopper's own
// instructions exist on no later GPU.
func (h hardware) arch() int {
	switch {
	case h.capability == 90:
		return 90
	case h.capability >= 89:
		return 89
	default:
		return 80
	}
}

// target names what NVRTC compiles for.
func (h hardware) target() string {
	switch {
	case h.capability != h.actual:
		return fmt.Sprint("compute_", h.capability)
	case h.capability == 90:
		return "sm_90a" // for wgmma
	}
	return fmt.Sprint("sm_", h.capability)
}

func (d *startedDriver) inspect(ordinal int) (hardware, error) {
	h := hardware{ordinal: ordinal}
	if ordinal < 0 || ordinal >= d.devices {
		return h, fmt.Errorf("there is no %s; choose a GPU from 0 to %d", h.name(), d.devices-1)
	}
	var major, minor, multiprocessors int32
	model := make([]byte, 256)
	result := cmp.Or(
		d.Device(&h.device, int32(ordinal)),
		d.DeviceName(model, int32(len(model)), h.device),
		d.DeviceAttribute(&major, driver.CapabilityMajor, h.device),
		d.DeviceAttribute(&minor, driver.CapabilityMinor, h.device),
		d.DeviceAttribute(&multiprocessors, driver.MultiprocessorCount, h.device),
		d.DeviceMemory(&h.memory, h.device))
	h.model, _, _ = strings.Cut(string(model), "\x00")
	h.actual, h.multiprocessors = int(10*major+minor), int(multiprocessors)
	h.capability = h.actual
	return h, d.Check(result, "inspecting "+h.name())
}

// gpu is a GPU and the libraries that it can work with.
type gpu struct {
	hardware
	driver   *driver.Driver
	compiler *nvrtc.Compiler
	blas     *cublaslt.Library
}

// find returns a GPU, or what keeps it from being used and as much as is known of it.
func (s *system) find(ordinal int) (gpu, error) {
	d, err := s.driver()
	if err != nil {
		return gpu{}, err
	}
	g := gpu{driver: d.Driver}
	if g.hardware, err = d.inspect(ordinal); err != nil {
		return g, err
	}
	if g.capability = cmp.Or(*s.pose, g.actual); g.capability < 80 {
		return g, fmt.Errorf("%s (%s) has compute capability %s, and 8.0 is needed; use an Ampere or later GPU, or the CPU", g.name(), g.model, g.capabilityText())
	}
	if g.compiler, err = s.compiler(g.capability); err != nil {
		return g, err
	}
	g.blas, err = s.blas(g.actual)
	return g, err
}
