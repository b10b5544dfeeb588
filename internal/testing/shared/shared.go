package shared

import (
	"os"
	"path/filepath"
	"testing"
)

// variable names the reference folder where it is not beside the checkout.
const variable = "OCTOCORAL_SHARED"

// Path joins elem to the reference folder: $OCTOCORAL_SHARED, or else ../shared
// from the module's root. It skips the test where there is no such folder, but
// fails it if the variable names one that is not there.
func Path(t testing.TB, elem ...string) string {
	t.Helper()
	folder := os.Getenv(variable)
	if folder == "" {
		root, ok := moduleRoot()
		folder = filepath.Join(root, "..", "shared")
		if !ok || !isFolder(folder) {
			t.Skipf("no reference data: put it in ../shared beside the checkout, or set %s", variable)
		}
	} else if !isFolder(folder) {
		t.Fatalf("%s is %q, which is not a folder", variable, folder)
	}
	return filepath.Join(append([]string{folder}, elem...)...)
}

func moduleRoot() (string, bool) {
	dir, err := os.Getwd()
	if err != nil {
		return "", false
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, true
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			return "", false
		}
		dir = parent
	}
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
