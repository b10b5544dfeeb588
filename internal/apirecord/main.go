// Command apirecord keeps a module's public API as text, in api/PACKAGE.txt: one
// sorted line for each promise that a program may rely on. So a new line is an
// addition, and a line that is gone or changed is a break. scripts/api.sh runs it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func main() {
	root := flag.String("root", ".", "the module's folder")
	cu := flag.Bool("cu", false, "take what the build tag cu adds, in api/PACKAGE-cu.txt")
	record := flag.Bool("record", false, "take in additions")
	flag.Parse()
	if err := run(*root, *cu, *record); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(root string, cu, record bool) error {
	current, err := listModule(root, cu)
	if err != nil {
		return err
	}
	folder := filepath.Join(root, "api")
	// The records that exist count too, so that a package that is gone shows.
	err = fs.WalkDir(os.DirFS(folder), ".", func(path string, _ fs.DirEntry, err error) error {
		name, isRecord := strings.CutSuffix(path, ".txt")
		if isRecord && strings.HasSuffix(name, cuSuffix) == cu && current[name] == nil {
			current[name] = nil
		}
		return err
	})
	for _, name := range slices.Sorted(maps.Keys(current)) {
		err = errors.Join(err, compare(filepath.Join(folder, name+".txt"), current[name], record))
	}
	return err
}

// compare holds lines to the record at path, and replaces that if asked and if nothing breaks.
func compare(path string, lines []string, record bool) error {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	gone, added := without(recorded, lines), without(lines, recorded)
	changes := path + ":\n" + marked("- ", gone) + marked("+ ", added)
	switch {
	case len(gone) > 0:
		return errors.New(changes + "that would break programs: keep the old form beside the new")
	case slices.Equal(recorded, lines):
		return nil
	case !record:
		return errors.New(changes + "if that is meant to last, run scripts/api.sh record, and commit api/")
	}
	fmt.Print(changes)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(marked("", lines)), 0o666)
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func marked(mark string, lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(mark + line + "\n")
	}
	return text.String()
}
