package plan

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

// Module names a file and its defines, sorted and one a line, which are compiled as one.
type Module struct{ File, Defines string }

func (v variant) module() Module {
	return Module{v.file, strings.Join(slices.Sorted(slices.Values(v.defines)), "\n")}
}

// unit returns what NVRTC compiles for m. Arithmetic is IEEE and never fused
// unasked, so that kernels can match the CPU bit for bit.
func (m Module) unit(target string) (nvrtc.Unit, error) {
	options := []string{
		"--gpu-architecture=" + target, "--std=c++17", "--device-as-default-execution-space",
		"--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true",
	}
	for define := range strings.Lines(m.Defines) {
		options = append(options, "-D"+strings.TrimSuffix(define, "\n"))
	}
	source, err := sourceFile(m.File)
	if err != nil {
		return nvrtc.Unit{}, err
	}
	included, err := addHeaders(nil, source)
	return nvrtc.Unit{Source: source, Headers: included, Options: options}, err
}

// Compile returns each module's cubin, compiling them side by side.
func Compile(compiler *nvrtc.Compiler, target string, modules []Module) (map[Module][]byte, error) {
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
	cubins := make(map[Module][]byte, len(modules))
	for i, m := range modules {
		if errs[i] != nil {
			return nil, errs[i]
		}
		cubins[m] = images[i]
	}
	return cubins, nil
}
