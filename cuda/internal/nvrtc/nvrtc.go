package nvrtc

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/internal/dylib"
)

// File is a named source text.
type File struct{ Name, Text string }

// Unit is all that decides what a compilation gives, but for NVRTC's version.
type Unit struct {
	Source  File
	Headers []File
	Options []string
}

type api struct {
	Version        func(major, minor *int32) int32                                                        `c:"nvrtcVersion"`
	ErrorString    func(result int32) string                                                              `c:"nvrtcGetErrorString"`
	CountArchs     func(count *int32) int32                                                               `c:"nvrtcGetNumSupportedArchs"`
	Archs          func(archs []int32) int32                                                              `c:"nvrtcGetSupportedArchs"`
	CreateProgram  func(program *uintptr, source, name string, count int32, headers, names []*byte) int32 `c:"nvrtcCreateProgram"`
	DestroyProgram func(program *uintptr) int32                                                           `c:"nvrtcDestroyProgram"`
	CompileProgram func(program uintptr, count int32, options []*byte) int32                              `c:"nvrtcCompileProgram"`
	LogSize        func(program uintptr, size *uintptr) int32                                             `c:"nvrtcGetProgramLogSize"`
	Log            func(program uintptr, log []byte) int32                                                `c:"nvrtcGetProgramLog"`
	CubinSize      func(program uintptr, size *uintptr) int32                                             `c:"nvrtcGetCUBINSize"`
	Cubin          func(program uintptr, cubin []byte) int32                                              `c:"nvrtcGetCUBIN"`
	PTXSize        func(program uintptr, size *uintptr) int32                                             `c:"nvrtcGetPTXSize"`
	PTX            func(program uintptr, ptx []byte) int32                                                `c:"nvrtcGetPTX"`
}

// Load finds an NVRTC that compiles for a compute capability, such as 90, and whose
// cubins a driver of the given major CUDA version can run. Zero stands for any.
func Load(driverMajor, capability int) (*Compiler, error) {
	var compiler *Compiler
	err := dylib.Find(dylib.Versioned("libnvrtc", driverMajor), dylib.ToolkitFolders(), func(library *dylib.Library) error {
		c := new(api)
		if err := library.Bind(c); err != nil {
			return err
		}
		var major, minor, count int32
		c.Version(&major, &minor)
		c.CountArchs(&count)
		archs := make([]int32, count)
		c.Archs(archs)
		version := fmt.Sprintf("%d.%d", major, minor)
		found := newCompiler(version, cacheFolder(), c.compile)
		found.Path, found.Archs = library.Path, archs
		if err := found.Check(capability); err != nil {
			return err
		}
		// NVRTC asks the loader for its builtins by name, which fails outside the
		// loader's path unless they are loaded already.
		builtins := "libnvrtc-builtins.so." + version
		if _, err := dylib.Open(filepath.Join(filepath.Dir(library.Path), builtins)); err != nil {
			if _, err := dylib.Open(builtins); err != nil {
				return fmt.Errorf("%s lacks its %s", library.Path, builtins)
			}
		}
		compiler = found
		return nil
	})
	return compiler, err
}

// oldest is the first version that compiles the kernels for Ada and Hopper.
var oldest = []int{12, 3}

// Check refuses a compiler that is too old for our kernels, or for a compute capability.
func (c *Compiler) Check(capability int) error {
	var major, minor int
	switch _, err := fmt.Sscanf(c.Version, "%d.%d", &major, &minor); {
	case err != nil || slices.Compare([]int{major, minor}, oldest) < 0:
		return fmt.Errorf("%s is version %s, older than %d.%d", c.Path, c.Version, oldest[0], oldest[1])
	case capability != 0 && !slices.Contains(c.Archs, int32(capability)):
		return fmt.Errorf("%s is version %s, which does not know compute capability %d.%d", c.Path, c.Version, capability/10, capability%10)
	}
	return nil
}

func (c *api) compile(unit Unit) ([]byte, error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	cString := func(s string) *byte {
		bytes := append([]byte(s), 0)
		pinner.Pin(&bytes[0])
		return &bytes[0]
	}
	var texts, names, options []*byte
	for _, header := range unit.Headers {
		texts, names = append(texts, cString(header.Text)), append(names, cString(header.Name))
	}
	for _, option := range unit.Options {
		options = append(options, cString(option))
	}
	failure := func(result int32, log []byte) error {
		return fmt.Errorf("compiling %s with %s: %s\n%s", unit.Source.Name, strings.Join(unit.Options, " "),
			c.ErrorString(result), strings.TrimRight(string(log), "\x00\n"))
	}

	var program uintptr
	if result := c.CreateProgram(&program, unit.Source.Text, unit.Source.Name, int32(len(names)), texts, names); result != 0 {
		return nil, failure(result, nil)
	}
	defer c.DestroyProgram(&program)
	if result := c.CompileProgram(program, int32(len(options)), options); result != 0 {
		log, _ := fetch(program, c.LogSize, c.Log)
		return nil, failure(result, log)
	}
	size, get := c.CubinSize, c.Cubin
	if slices.ContainsFunc(unit.Options, func(option string) bool { return strings.Contains(option, "=compute_") }) {
		size, get = c.PTXSize, c.PTX // a virtual architecture has no cubin
	}
	image, result := fetch(program, size, get)
	if result != 0 {
		return nil, failure(result, nil)
	}
	return image, nil
}

// fetch returns one of a program's outputs.
func fetch(program uintptr, size func(uintptr, *uintptr) int32, get func(uintptr, []byte) int32) ([]byte, int32) {
	var length uintptr
	if result := size(program, &length); result != 0 {
		return nil, result
	}
	output := make([]byte, length)
	return output, get(program, output)
}
