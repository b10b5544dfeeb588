package cublaslt

import (
	"fmt"
	"unsafe"

	"github.com/octocoral-ml/octocoral/internal/dylib"
)

// Version is cuBLASLt's: 10000*major + 100*minor + patch.
type Version int

const (
	// Oldest is the first version that multiplies FP8 on both Ada and Hopper.
	Oldest Version = 12_01_03
	// oldestForBlackwell is the first that knows compute capability 10 and 12.
	oldestForBlackwell Version = 12_08_00
	// SafeOnGeForce is the first whose FP8 products access no illegal memory on
	// those cards (NVIDIA's item 5846563). It is that of CUDA 13.2.
	SafeOnGeForce Version = 13_03_00
	// Scaled is the first that takes FP8 scaled by row or by block on Hopper.
	Scaled Version = 12_09_00
)

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v/10000, v/100%100, v%100) }

// Status is a cublasStatus_t.
type Status int32

// Calls are the library's functions. Handles are uintptrs.
type Calls struct {
	GetVersion func() int                   `c:"cublasLtGetVersion"`
	StatusName func(s Status) string        `c:"cublasLtGetStatusName"`
	Create     func(handle *uintptr) Status `c:"cublasLtCreate"`
	Destroy    func(handle uintptr) Status  `c:"cublasLtDestroy"`

	CreateOperation  func(operation *uintptr, computeType, scaleType int32) Status `c:"cublasLtMatmulDescCreate"`
	SetOperation     setter                                                        `c:"cublasLtMatmulDescSetAttribute"`
	DestroyOperation func(operation uintptr) Status                                `c:"cublasLtMatmulDescDestroy"`

	CreateLayout  func(layout *uintptr, dataType int32, rows, cols, stride int) Status `c:"cublasLtMatrixLayoutCreate"`
	SetLayout     setter                                                               `c:"cublasLtMatrixLayoutSetAttribute"`
	DestroyLayout func(layout uintptr) Status                                          `c:"cublasLtMatrixLayoutDestroy"`

	CreatePreference  func(preference *uintptr) Status `c:"cublasLtMatmulPreferenceCreate"`
	SetPreference     setter                           `c:"cublasLtMatmulPreferenceSetAttribute"`
	DestroyPreference func(preference uintptr) Status  `c:"cublasLtMatmulPreferenceDestroy"`

	GetSetting func(algorithm unsafe.Pointer, attribute int32, value *int32, size uintptr, written *uintptr) Status `c:"cublasLtMatmulAlgoConfigGetAttribute"`
	SetSetting func(algorithm unsafe.Pointer, attribute int32, value *int32, size uintptr) Status                   `c:"cublasLtMatmulAlgoConfigSetAttribute"`

	Heuristic func(handle, operation, a, b, c, d, preference uintptr, wanted int32, results unsafe.Pointer, found *int32) Status `c:"cublasLtMatmulAlgoGetHeuristic"`
	Matmul    uintptr                                                                                                            `c:"cublasLtMatmul"`
}

type setter = func(descriptor uintptr, attribute int32, value unsafe.Pointer, size uintptr) Status

// Library is a loaded cuBLASLt.
type Library struct {
	Calls
	Version Version
	Path    string
}

// Load finds a cuBLASLt for a compute capability, such as 90, that a driver of the
// given major CUDA version can run. Zero stands for any.
func Load(driverMajor, capability int) (*Library, error) {
	l := new(Library)
	err := dylib.Find(dylib.Versioned("libcublasLt", driverMajor), dylib.ToolkitFolders(), func(library *dylib.Library) error {
		if err := library.Bind(&l.Calls); err != nil {
			return err
		}
		l.Version, l.Path = Version(l.GetVersion()), library.Path
		return l.Check(capability)
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Check refuses a library that is too old for a compute capability.
func (l *Library) Check(capability int) error {
	oldest := Oldest
	if capability >= 100 {
		oldest = oldestForBlackwell
	}
	if l.Version < oldest {
		return fmt.Errorf("%s is version %v, older than %v", l.Path, l.Version, oldest)
	}
	return nil
}

func (l *Library) check(s Status, doing string) error {
	if s == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s", doing, l.StatusName(s))
}
