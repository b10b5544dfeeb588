package dylib

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/ebitengine/purego"
)

// Open loads a library by its path, or by its name from the loader's path.
func Open(name string) (*Library, error) {
	// The loader keeps its error for the thread that failed.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(name, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	if err != nil {
		// The loader starts its message with the file at fault, which is a
		// dependency if the library itself is there.
		if strings.HasPrefix(err.Error(), name+": cannot open") {
			return nil, ErrNotFound
		}
		return nil, fmt.Errorf("%s does not load (%w)", name, err)
	}
	library := &Library{Path: name, handle: handle}
	if !filepath.IsAbs(name) {
		library.Path = filepath.Join(library.origin(), name)
	}
	return library, nil
}

// origin returns the folder that the loader took the library from, if it tells.
func (l *Library) origin() string {
	const askOrigin, pathMax = 6, 4096 // RTLD_DI_ORIGIN, PATH_MAX
	var loader struct {
		Info func(handle uintptr, request int32, answer []byte) int32 `c:"dlinfo"`
	}
	process := Library{handle: purego.RTLD_DEFAULT}
	answer := make([]byte, pathMax+1)
	if process.Bind(&loader) != nil || loader.Info(l.handle, askOrigin, answer) != 0 {
		return ""
	}
	folder, _, _ := strings.Cut(string(answer), "\x00")
	return folder
}

func (l *Library) symbol(name string) (uintptr, error) { return purego.Dlsym(l.handle, name) }
