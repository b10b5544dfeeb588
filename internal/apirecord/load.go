package main

import (
	"errors"
	"fmt"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

const cuSuffix = "-cu"

// listModule returns the lines of each record, by its name: those of the default
// build, or else those that the cu build adds to them.
func listModule(root string, cu bool) (map[string][]string, error) {
	plain, err := listBuild(root, "")
	if err != nil || !cu {
		return plain, err
	}
	tagged, err := listBuild(root, "cu")
	if err != nil {
		return nil, err
	}
	for name, lines := range plain {
		if lost := without(lines, tagged[name]); len(lost) > 0 {
			return nil, fmt.Errorf("the cu build may only add to package %s, but lacks:\n%s", name, marked("- ", lost))
		}
	}
	added := map[string][]string{}
	for name, lines := range tagged {
		added[name+cuSuffix] = without(lines, plain[name])
	}
	return added, nil
}

func listBuild(root, tags string) (map[string][]string, error) {
	config := &packages.Config{Dir: root, BuildFlags: []string{"-tags=" + tags}, Mode: packages.NeedName | packages.NeedFiles | packages.NeedModule}
	all, err := packages.Load(config, "./...")
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, p := range all {
		if p.Name != "main" && len(p.GoFiles) > 0 && !isInternal(p.PkgPath) {
			paths = append(paths, p.PkgPath)
		}
	}
	if len(paths) == 0 {
		return map[string][]string{}, nil
	}
	config.Mode |= packages.NeedTypes | packages.NeedImports
	public, err := packages.Load(config, paths...)
	if err != nil {
		return nil, err
	}
	if packages.PrintErrors(public) > 0 {
		return nil, errors.New("the public packages do not compile")
	}
	slices.SortFunc(public, func(a, b *packages.Package) int { return strings.Compare(a.PkgPath, b.PkgPath) })
	aliases, records := map[*types.TypeName]*types.TypeName{}, map[string][]string{}
	for _, p := range public {
		noteAliases(aliases, p.Types)
	}
	for _, p := range public {
		records[strings.TrimPrefix(p.PkgPath, p.Module.Path+"/")] = listPackage(p.Types, aliases)
	}
	return records, nil
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

// isHidden reports whether a program cannot name a type by its own name.
func isHidden(name *types.TypeName) bool {
	return name.Pkg() != nil && (!name.Exported() || isInternal(name.Pkg().Path()))
}

// noteAliases notes the first public alias of each hidden type. The record knows
// the type by that name alone, so it is free to move.
func noteAliases(aliases map[*types.TypeName]*types.TypeName, p *types.Package) {
	for _, name := range p.Scope().Names() {
		alias, ok := p.Scope().Lookup(name).(*types.TypeName)
		if !ok || !alias.Exported() {
			continue
		}
		named, ok := types.Unalias(alias.Type()).(*types.Named)
		if ok && named.TypeArgs() == nil && isHidden(named.Obj()) && aliases[named.Obj()] == nil {
			aliases[named.Obj()] = alias
		}
	}
}
