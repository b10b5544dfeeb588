package dylib

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"

	"github.com/ebitengine/purego"
)

// ErrNotFound reports that a library is in none of the places searched.
var ErrNotFound = errors.New("not found")

// Library is a loaded shared library. It is never unloaded.
type Library struct {
	Path   string
	handle uintptr
}

// Find loads the first of names that is on the loader's path or in one of
// folders, and that accept takes. If there is none, it returns the first reason
// for which a file was turned down, or else ErrNotFound.
func Find(names, folders []string, accept func(*Library) error) error {
	var refusal error
	for _, name := range names {
		paths := []string{name}
		for _, folder := range folders {
			if _, err := os.Stat(filepath.Join(folder, name)); err == nil {
				paths = append(paths, filepath.Join(folder, name))
			}
		}
		for _, path := range paths {
			library, err := Open(path)
			if err == nil {
				err = accept(library)
			}
			if err == nil {
				return nil
			}
			if refusal == nil && !errors.Is(err, ErrNotFound) {
				refusal = err
			}
		}
	}
	if refusal == nil {
		return ErrNotFound
	}
	return refusal
}

// Bind sets each field of the struct that api points to from the symbol in its
// "c" tag: a func to call it, and a uintptr to its address.
func (l *Library) Bind(api any) error {
	for field, value := range reflect.ValueOf(api).Elem().Fields() {
		name := field.Tag.Get("c")
		symbol, err := l.symbol(name)
		if err != nil {
			return fmt.Errorf("%s is too old: it lacks %s", l.Path, name)
		}
		if value.Kind() == reflect.Func {
			purego.RegisterFunc(value.Addr().Interface(), symbol)
		} else {
			value.SetUint(uint64(symbol))
		}
	}
	return nil
}

// Versioned returns the file names of a CUDA library, newest first, whose code a
// driver of the given major CUDA version can run. Zero stands for any driver.
func Versioned(stem string, driverMajor int) []string {
	var names []string
	for _, major := range []int{13, 12} {
		if driverMajor == 0 || major <= driverMajor {
			names = append(names, fmt.Sprintf("%s.so.%d", stem, major))
		}
	}
	return names
}
