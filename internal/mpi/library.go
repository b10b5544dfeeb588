package mpi

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/octocoral-ml/octocoral/internal/dylib"
)

// LibraryVariable is the environment variable that names the library's file.
const LibraryVariable = "OCTOCORAL_LIBMPI"

// From mpi.h.
const (
	inPlace          = 1
	threadSerialized = 2
	maxErrorString   = 256
	maxVersionString = 256
)

// calls are the library's functions. In Open MPI a handle is the address of a symbol.
type calls struct {
	Version     func(text []byte, length *int32) int32                          `c:"MPI_Get_library_version"`
	Initialized func(flag *int32) int32                                         `c:"MPI_Initialized"`
	Init        func(argc, argv uintptr, required int32, provided *int32) int32 `c:"MPI_Init_thread"`
	Finalize    func() int32                                                    `c:"MPI_Finalize"`
	ErrorString func(code int32, text []byte, length *int32) int32              `c:"MPI_Error_string"`
	SetHandler  func(comm, handler uintptr) int32                               `c:"MPI_Comm_set_errhandler"`
	Rank        func(comm uintptr, rank *int32) int32                           `c:"MPI_Comm_rank"`
	Size        func(comm uintptr, size *int32) int32                           `c:"MPI_Comm_size"`

	AllReduce func(from uintptr, to unsafe.Pointer, count int32, dataType, op, comm uintptr) int32                                `c:"MPI_Allreduce"`
	Broadcast func(buffer unsafe.Pointer, count int32, dataType uintptr, root int32, comm uintptr) int32                          `c:"MPI_Bcast"`
	AllToAll  func(from unsafe.Pointer, sent int32, fromType uintptr, to unsafe.Pointer, count int32, toType, comm uintptr) int32 `c:"MPI_Alltoall"`
	AllGather func(from uintptr, sent int32, fromType uintptr, to unsafe.Pointer, count int32, toType, comm uintptr) int32        `c:"MPI_Allgather"`

	World        uintptr `c:"ompi_mpi_comm_world"`
	ReturnErrors uintptr `c:"ompi_mpi_errors_return"`
	Byte         uintptr `c:"ompi_mpi_byte"`
	Int32        uintptr `c:"ompi_mpi_int32_t"`
	Float32      uintptr `c:"ompi_mpi_float"`
	Sum          uintptr `c:"ompi_mpi_op_sum"`
	Max          uintptr `c:"ompi_mpi_op_max"`
}

func load() (c *calls, path string, err error) {
	c, name := new(calls), libraryFile()
	err = dylib.Find([]string{name}, nil, func(library *dylib.Library) error {
		path = library.Path
		return library.Bind(c)
	})
	if err != nil {
		return nil, "", fmt.Errorf("no Open MPI 4 or 5 loads (%s: %w): install it, as with `apt install openmpi-bin`, or set %s to its libmpi.so",
			name, err, LibraryVariable)
	}
	return c, path, nil
}

// Installed describes the library that Join would use.
func Installed() (version, path string, err error) {
	c, path, err := load()
	if err != nil {
		return "", "", err
	}
	var length int32
	text := make([]byte, maxVersionString)
	err = c.check(c.Version(text, &length))
	version, _, _ = strings.Cut(strings.TrimPrefix(string(text[:length]), "Open MPI v"), ",")
	return version, path, err
}

func (c *calls) check(code int32) error {
	if code == 0 {
		return nil
	}
	var length int32
	text := make([]byte, maxErrorString)
	c.ErrorString(code, text, &length)
	return errors.New(string(text[:length]))
}
