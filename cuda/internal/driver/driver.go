package driver

import (
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/octocoral-ml/octocoral/internal/dylib"
)

// Result is a CUresult.
type Result int32

// The results that callers tell apart.
const (
	Success     Result = 0
	OutOfMemory Result = 2
	StubLibrary Result = 34
	NoDevice    Result = 100
)

// Attributes and flags, from cuda.h.
const (
	MultiprocessorCount = 16 // of a device
	CapabilityMajor     = 75
	CapabilityMinor     = 76
	MaxDynamicShared    = 8 // of a function
	StreamNonBlocking   = 1
	EventTimed          = 0
	EventUntimed        = 2
	RecordExternal      = 1 // the record becomes a node of the graph being captured
	CaptureThreadLocal  = 1
)

// Launch is a call of a kernel, ready to be repeated.
type Launch struct {
	Function    uintptr
	Grid, Block [3]int
	Shared      int
	// Arguments point to one 8-byte slot each.
	Arguments []unsafe.Pointer
	// Overlaps asks for a programmatic dependent launch, where the driver can capture one.
	Overlaps bool
}

// launchConfig is a CUlaunchConfig with one CUlaunchAttribute.
type launchConfig struct {
	grid, block [3]uint32
	shared      uint32
	stream      uintptr
	attribute   *launchAttribute
	attributes  uint32
}

type launchAttribute struct {
	id    uint64
	value [8]uint64
}

// overlapping sets CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION.
var overlapping = launchAttribute{id: 6, value: [8]uint64{1}}

func sides32(sides [3]int) [3]uint32 {
	return [3]uint32{uint32(sides[0]), uint32(sides[1]), uint32(sides[2])}
}

// Calls are the driver's functions. Handles and device addresses are uintptrs.
type Calls struct {
	Init        func(flags uint32) Result          `c:"cuInit"`
	Version     func(version *int32) Result        `c:"cuDriverGetVersion"`
	ErrorName   func(r Result, name **byte) Result `c:"cuGetErrorName"`
	ErrorString func(r Result, text **byte) Result `c:"cuGetErrorString"`

	DeviceCount     func(count *int32) Result                          `c:"cuDeviceGetCount"`
	Device          func(device *int32, ordinal int32) Result          `c:"cuDeviceGet"`
	DeviceName      func(name []byte, size, device int32) Result       `c:"cuDeviceGetName"`
	DeviceAttribute func(value *int32, attribute, device int32) Result `c:"cuDeviceGetAttribute"`
	DeviceUUID      func(id []byte, device int32) Result               `c:"cuDeviceGetUuid_v2"`
	DeviceMemory    func(bytes *int64, device int32) Result            `c:"cuDeviceTotalMem_v2"`

	RetainContext  func(context *uintptr, device int32) Result `c:"cuDevicePrimaryCtxRetain"`
	ReleaseContext func(device int32) Result                   `c:"cuDevicePrimaryCtxRelease_v2"`
	PushContext    func(context uintptr) Result                `c:"cuCtxPushCurrent_v2"`
	PopContext     func(context *uintptr) Result               `c:"cuCtxPopCurrent_v2"`

	MemoryInfo func(free, total *int64) Result                                        `c:"cuMemGetInfo_v2"`
	Alloc      func(address *uintptr, size int) Result                                `c:"cuMemAlloc_v2"`
	Free       func(address uintptr) Result                                           `c:"cuMemFree_v2"`
	AllocHost  func(host *unsafe.Pointer, size int) Result                            `c:"cuMemAllocHost_v2"`
	FreeHost   func(host unsafe.Pointer) Result                                       `c:"cuMemFreeHost"`
	Fill       func(dst uintptr, value byte, size int, stream uintptr) Result         `c:"cuMemsetD8Async"`
	Upload     func(dst uintptr, src unsafe.Pointer, size int, stream uintptr) Result `c:"cuMemcpyHtoDAsync_v2"`
	Download   func(dst unsafe.Pointer, src uintptr, size int, stream uintptr) Result `c:"cuMemcpyDtoHAsync_v2"`

	CreateStream  func(stream *uintptr, flags uint32) Result `c:"cuStreamCreate"`
	DestroyStream func(stream uintptr) Result                `c:"cuStreamDestroy_v2"`
	AwaitStream   func(stream uintptr) Result                `c:"cuStreamSynchronize"`

	StreamAwaitEvent func(stream, event uintptr, flags uint32) Result `c:"cuStreamWaitEvent"`

	CreateEvent     func(event *uintptr, flags uint32) Result              `c:"cuEventCreate"`
	DestroyEvent    func(event uintptr) Result                             `c:"cuEventDestroy_v2"`
	Record          func(event, stream uintptr) Result                     `c:"cuEventRecord"`
	RecordWithFlags func(event, stream uintptr, flags uint32) Result       `c:"cuEventRecordWithFlags"`
	AwaitEvent      func(event uintptr) Result                             `c:"cuEventSynchronize"`
	Elapsed         func(milliseconds *float32, start, end uintptr) Result `c:"cuEventElapsedTime"`

	LoadModule           func(module *uintptr, cubin []byte) Result                  `c:"cuModuleLoadData"`
	UnloadModule         func(module uintptr) Result                                 `c:"cuModuleUnload"`
	Function             func(function *uintptr, module uintptr, name string) Result `c:"cuModuleGetFunction"`
	SetFunctionAttribute func(function uintptr, attribute, value int32) Result       `c:"cuFuncSetAttribute"`

	BeginCapture    func(stream uintptr, mode int32) Result                     `c:"cuStreamBeginCapture_v2"`
	EndCapture      func(stream uintptr, graph *uintptr) Result                 `c:"cuStreamEndCapture"`
	DestroyGraph    func(graph uintptr) Result                                  `c:"cuGraphDestroy"`
	Instantiate     func(instance *uintptr, graph uintptr, flags uint64) Result `c:"cuGraphInstantiateWithFlags"`
	LaunchInstance  func(instance, stream uintptr) Result                       `c:"cuGraphLaunch"`
	DestroyInstance func(instance uintptr) Result                               `c:"cuGraphExecDestroy"`
}

// Driver is a loaded libcuda.
type Driver struct {
	Calls
	Launch func(l *Launch, stream uintptr) Result
	Path   string
}

// Load finds the driver, without initialising it.
func Load() (*Driver, error) {
	d := new(Driver)
	// Containers and WSL mount the host's driver in these folders.
	folders := []string{"/usr/local/nvidia/lib64", "/usr/lib/wsl/lib"}
	err := dylib.Find([]string{"libcuda.so.1"}, folders, func(library *dylib.Library) error {
		var direct struct {
			Launch   uintptr `c:"cuLaunchKernel"`
			LaunchEx uintptr `c:"cuLaunchKernelEx"`
		}
		if err := library.Bind(&direct); err != nil {
			return err
		}
		capturesOverlap := sync.OnceValue(func() bool {
			var version int32
			return d.Version(&version) == Success && version >= 12030
		})
		// Launches are frequent enough to go round purego's reflection.
		d.Launch = func(l *Launch, stream uintptr) Result {
			if l.Overlaps && capturesOverlap() {
				config := &launchConfig{sides32(l.Grid), sides32(l.Block), uint32(l.Shared), stream, &overlapping, 1}
				result, _, _ := purego.SyscallN(direct.LaunchEx, uintptr(unsafe.Pointer(config)), l.Function, uintptr(unsafe.Pointer(unsafe.SliceData(l.Arguments))), 0)
				return Result(result)
			}
			result, _, _ := purego.SyscallN(direct.Launch, l.Function,
				uintptr(l.Grid[0]), uintptr(l.Grid[1]), uintptr(l.Grid[2]),
				uintptr(l.Block[0]), uintptr(l.Block[1]), uintptr(l.Block[2]),
				uintptr(l.Shared), stream, uintptr(unsafe.Pointer(unsafe.SliceData(l.Arguments))), 0)
			return Result(result)
		}
		d.Path = library.Path
		return library.Bind(&d.Calls)
	})
	if err != nil {
		return nil, err
	}
	d.useLayer()
	return d, nil
}

// Check turns the result of a call into an error that says what was being done.
func (d *Driver) Check(r Result, doing string) error {
	if r == Success {
		return nil
	}
	var name, text *byte
	if d.ErrorName(r, &name) != Success || d.ErrorString(r, &text) != Success {
		return fmt.Errorf("%s: CUDA error %d", doing, r)
	}
	return fmt.Errorf("%s: %s (%s)", doing, goString(text), goString(name))
}

func goString(start *byte) string {
	length := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(start), length)) != 0 {
		length++
	}
	return string(unsafe.Slice(start, length))
}

// Within calls f on one thread with a context current, and leaves the thread's
// own context as it was.
func (d *Driver) Within(context uintptr, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := d.Check(d.PushContext(context), "entering the CUDA context"); err != nil {
		return err
	}
	defer d.PopContext(new(uintptr))
	return f()
}
