package dylib

import (
	"os"
	"path/filepath"
	"slices"
)

// ToolkitFolders returns where, besides the loader's path, the libraries of the
// CUDA toolkit may be: toolkit installations, conda prefixes, and the nvidia/
// folders of every Python in sight.
func ToolkitFolders() []string {
	var folders []string
	for _, root := range []string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH"), "/usr/local/cuda", os.Getenv("CONDA_PREFIX")} {
		folders = append(folders, under(root, "lib64", "lib", "targets/*/lib")...)
	}
	sites := filepath.SplitList(os.Getenv("PYTHONPATH"))
	for _, prefix := range pythonPrefixes() {
		sites = append(sites, under(prefix, "lib/python3*/*-packages")...)
	}
	for _, site := range sites {
		folders = append(folders, under(site, "nvidia/*/lib")...)
	}
	var distinct []string
	for _, folder := range folders {
		if !slices.Contains(distinct, folder) {
			distinct = append(distinct, folder)
		}
	}
	return distinct
}

func pythonPrefixes() []string {
	prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	for _, bin := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.Base(bin) == "shims" { // pyenv
			prefixes = append(prefixes, under(filepath.Dir(bin), "versions/*")...)
		} else {
			prefixes = append(prefixes, filepath.Dir(filepath.Clean(bin)))
		}
	}
	return append(prefixes, under(os.Getenv("HOME"), ".local")...)
}

// under returns what patterns match in root. A relative root matches nothing, so
// that no code is ever loaded from the working directory.
func under(root string, patterns ...string) []string {
	if !filepath.IsAbs(root) {
		return nil
	}
	var paths []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(filepath.Join(root, pattern)) // a root that is no valid pattern has no matches
		paths = append(paths, matches...)
	}
	return paths
}
