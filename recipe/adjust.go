package recipe

import (
	"fmt"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/quant"
)

// key is one way to adjust a design.
type key struct {
	name    string
	applies func(d *design) bool
	set     func(d *design, value string) error
	// narrow marks the form of a key that has a tensor's or a product's prefix.
	narrow bool
}

// adjust applies settings in the order of the key table, so that the order in
// which they were written does not matter.
func (d *design) adjust(settings []setting) error {
	for _, s := range settings {
		if !slices.ContainsFunc(keys, func(k key) bool { return k.name == s.key }) {
			return fmt.Errorf("unknown key %q: %s", s.key, d.advice())
		}
	}
	for _, k := range keys {
		i := slices.IndexFunc(settings, func(s setting) bool { return s.key == k.name })
		if i < 0 {
			continue
		}
		if !k.applies(d) {
			return fmt.Errorf("key %q does not apply here: %s", k.name, d.advice())
		}
		if err := k.set(d, settings[i].value); err != nil {
			return fmt.Errorf("key %q: %w", k.name, err)
		}
	}
	return nil
}

// advice lists the keys that apply, each with the prefixes it takes: "[input-|weight-]ties".
func (d *design) advice() string {
	var choices []string
	for i, k := range keys {
		if k.narrow || !k.applies(d) {
			continue
		}
		var prefixes []string
		for _, form := range keys[i+1:] {
			if form.narrow && strings.HasSuffix(form.name, "-"+k.name) && form.applies(d) {
				prefixes = append(prefixes, strings.TrimSuffix(form.name, k.name))
			}
		}
		if prefixes != nil {
			k.name = "[" + strings.Join(prefixes, "|") + "]" + k.name
		}
		choices = append(choices, k.name)
	}
	return "use " + either(append(choices, planKeys...))
}

type (
	// specTest says whether a key means anything for a spec of the design.
	specTest func(d *design, s quant.Spec) bool
	// specEdit applies a key's value to the spec of a role.
	specEdit func(s *quant.Spec, r role, value string) error
)

// specKey edits, for each of the roles, the first of its casts that the key fits.
func specKey(name string, fits specTest, edit specEdit, roles ...role) key {
	target := func(d *design, r role) *quant.Spec {
		for _, spec := range d.casts(r) {
			if fits(d, *spec) {
				return spec
			}
		}
		return nil
	}
	return key{
		name: name,
		applies: func(d *design) bool {
			return slices.ContainsFunc(roles, func(r role) bool { return target(d, r) != nil })
		},
		set: func(d *design, value string) error {
			for _, r := range roles {
				if spec := target(d, r); spec != nil {
					if err := edit(spec, r, value); err != nil {
						return err
					}
				}
			}
			return nil
		},
	}
}

// tensorKeys returns a key for all the tensors that it fits, and then its forms
// for one tensor each, which therefore override it.
func tensorKeys(name string, fits specTest, edit specEdit) []key {
	forms := []key{specKey(name, fits, edit, input, weight, gradient)}
	for r, prefix := range roleNames {
		form := specKey(prefix+"-"+name, fits, edit, role(r))
		form.narrow = true
		forms = append(forms, form)
	}
	return forms
}

// productKeys returns a key for all three products, and then its forms for one each.
func productKeys(name string, applies func(d *design) bool, edit func(d *design, products []int, value string) error) []key {
	form := func(name string, products ...int) key {
		set := func(d *design, value string) error { return edit(d, products, value) }
		return key{name: name, applies: applies, set: set, narrow: len(products) == 1}
	}
	forms := []key{form(name, fprop, dgrad, wgrad)}
	for product, prefix := range productNames {
		forms = append(forms, form(prefix+"-"+name, product))
	}
	return forms
}
