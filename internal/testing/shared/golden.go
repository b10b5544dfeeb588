package shared

import (
	"path/filepath"
	"slices"
	"testing"
)

// Golden is a set of results from other implementations. All sets lay out their files alike.
type Golden struct {
	Name   string
	folder func(testing.TB) string
	// lacks has the schemes that none of the set's makers implements.
	lacks []string
}

// goldenSets are the small cases that scripts/make-golden.py wrote into the
// repository, and the larger ones of the reference data.
var goldenSets = []Golden{
	{"committed", committedGolden, []string{"e2m1-row", "e4m3-quantile", "nvfp4-16x16"}},
	{"shared", func(t testing.TB) string { return Path(t, "golden") }, []string{"e2m1-row"}},
}

func committedGolden(t testing.TB) string {
	t.Helper()
	root, ok := moduleRoot()
	if !ok {
		t.Fatal("there is no go.mod above the working directory: run the test in its package's folder")
	}
	return filepath.Join(root, "testdata", "golden")
}

// Path returns the path of a file or folder in the set. It skips the test if the set is absent.
func (g Golden) Path(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(g.folder(t), name)
}

// HasScheme reports whether the set has results for one of recipe.Schemes.
func (g Golden) HasScheme(scheme string) bool { return !slices.Contains(g.lacks, scheme) }

// EachGolden runs a subtest for each set.
func EachGolden(t *testing.T, test func(*testing.T, Golden)) {
	for _, set := range goldenSets {
		t.Run(set.Name, func(t *testing.T) { test(t, set) })
	}
}
