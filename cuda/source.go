package cuda

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/octocoral-ml/octocoral/cuda/internal/kernels"
	"github.com/octocoral-ml/octocoral/cuda/internal/nvrtc"
)

var include = regexp.MustCompile(`(?m)^#include "(.+)"`)

// addHeaders appends the files that source includes, directly or not, each once.
// Leaving out the others keeps a module cached when they change.
func addHeaders(headers []nvrtc.File, source nvrtc.File) ([]nvrtc.File, error) {
	for _, match := range include.FindAllStringSubmatch(source.Text, -1) {
		if slices.ContainsFunc(headers, func(h nvrtc.File) bool { return h.Name == match[1] }) {
			continue
		}
		header, err := sourceFile(match[1])
		if err == nil {
			headers, err = addHeaders(append(headers, header), header)
		}
		if err != nil {
			return nil, err
		}
	}
	return headers, nil
}

func sourceFile(name string) (nvrtc.File, error) {
	text, err := kernels.Sources.ReadFile(name)
	return nvrtc.File{Name: name, Text: string(text)}, err
}

// module names a file and its defines, which are compiled as one.
type module struct{ file, defines string }

func (v variant) module() module {
	return module{v.file, strings.Join(slices.Sorted(slices.Values(v.defines)), "\n")}
}

// unit returns what NVRTC compiles for m. Arithmetic is IEEE and never fused
// unasked, so that kernels can match the CPU bit for bit.
func (m module) unit(target string) (nvrtc.Unit, error) {
	options := []string{
		"--gpu-architecture=" + target, "--std=c++17", "--device-as-default-execution-space",
		"--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true",
	}
	for define := range strings.Lines(m.defines) {
		options = append(options, "-D"+strings.TrimSuffix(define, "\n"))
	}
	source, err := sourceFile(m.file)
	if err != nil {
		return nvrtc.Unit{}, err
	}
	included, err := addHeaders(nil, source)
	return nvrtc.Unit{Source: source, Headers: included, Options: options}, err
}

// modules returns those that the plan launches, each once.
func (p *plan) modules() []module {
	var modules []module
	seen := map[module]bool{}
	for _, s := range p.steps {
		if s.launch == nil {
			continue
		}
		if m := s.launch.module(); !seen[m] {
			seen[m] = true
			modules = append(modules, m)
		}
	}
	return modules
}

// compileModules returns each module's cubin, compiling them side by side.
func compileModules(compiler *nvrtc.Compiler, target string, modules []module) (map[module][]byte, error) {
	images, errs := make([][]byte, len(modules)), make([]error, len(modules))
	var group sync.WaitGroup
	for i, m := range modules {
		group.Go(func() {
			var unit nvrtc.Unit
			if unit, errs[i] = m.unit(target); errs[i] == nil {
				images[i], errs[i] = compiler.Compile(unit)
			}
		})
	}
	group.Wait()
	cubins := make(map[module][]byte, len(modules))
	for i, m := range modules {
		if errs[i] != nil {
			return nil, errs[i]
		}
		cubins[m] = images[i]
	}
	return cubins, nil
}
