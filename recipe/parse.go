package recipe

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/octocoral-ml/octocoral/quant"
)

const (
	optimizerKey = "optimizer"
	headKey      = "head"
	layerPrefix  = "layer."
	switchSuffix = "-from"
)

var optimizers = catalog[string]{{"fp32", "fp32"}, {"o1", "o1"}, {"o2", "o2"}, {"o3", "o3"}}

// setting is one key=value.
type setting struct{ key, value string }

func (s setting) String() string { return s.key + "=" + s.value }

// Parse reads NAME[:key=value...], ignoring letter case and the spaces around
// each part. Every recipe takes these keys:
//
//	optimizer=LEVEL     fp32, o1, o2 or o3
//	head=NAME           the output head takes recipe NAME
//	layer.PATTERN=NAME  layers that match, as in path.Match, take recipe NAME; the first match wins
//	NAME-from=X         every layer takes recipe NAME from step X, or from
//	                    that share of the run if X has a decimal point
//
// The other keys, which docs/recipes.md lists, adjust the leading recipe alone.
// Parse refuses a key that does not apply to it, a repeated key, and a
// combination that cannot work.
func Parse(text string) (Plan, error) {
	parts := strings.Split(normalize(text), ":")
	name := strings.TrimSpace(parts[0])
	d, err := designs.find("recipe", name)
	if err != nil {
		return Plan{}, err
	}
	p := Plan{text: name}
	if err := p.configure(d, parts[1:]); err != nil {
		return Plan{}, fmt.Errorf("recipe %q: %w", strings.TrimSpace(text), err)
	}
	return p, nil
}

func (p *Plan) configure(d design, parts []string) error {
	settings, err := split(parts)
	if err != nil {
		return err
	}
	var adjustments []setting
	for _, s := range settings {
		p.text += ":" + s.String()
		switch {
		case s.key == optimizerKey:
			p.optimizer, err = optimizers.find("level", s.value)
		case s.key == headKey:
			p.head.recipe = new(quant.Recipe)
			*p.head.recipe, err = Named(s.value)
		case strings.HasPrefix(s.key, layerPrefix):
			err = p.addLayerRule(strings.TrimPrefix(s.key, layerPrefix), s.value)
		case strings.HasSuffix(s.key, switchSuffix):
			err = p.addSwitchRule(strings.TrimSuffix(s.key, switchSuffix), s.value)
		default:
			adjustments = append(adjustments, s)
		}
		if err != nil {
			return fmt.Errorf("key %q: %w", s.key, err)
		}
	}
	if err := d.adjust(adjustments); err != nil {
		return err
	}
	p.base, p.head = d.recipe(), cmp.Or(p.head, d.headRule())
	return p.base.Validate()
}

func split(parts []string) ([]setting, error) {
	var settings []setting
	for _, part := range parts {
		key, value, _ := strings.Cut(part, "=")
		s := setting{strings.TrimSpace(key), strings.TrimSpace(value)}
		if s.key == "" || s.value == "" {
			return nil, fmt.Errorf("%q is not key=value", strings.TrimSpace(part))
		}
		if slices.ContainsFunc(settings, func(earlier setting) bool { return earlier.key == s.key }) {
			return nil, fmt.Errorf("key %q is repeated: give it once", s.key)
		}
		settings = append(settings, s)
	}
	return settings, nil
}

func (p *Plan) addLayerRule(pattern, name string) error {
	if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
		return errors.New("malformed pattern: use a layer's name, with *, ? or [a-z] for the parts that vary")
	}
	r, err := Named(name)
	if err != nil {
		return err
	}
	p.layers = append(p.layers, layerRule{pattern, r})
	return nil
}

func (p *Plan) addSwitchRule(name, when string) error {
	d, err := designs.find("recipe", name)
	if err != nil {
		return err
	}
	rule := switchRule{recipe: d.recipe(), head: d.headRule()}
	if strings.Contains(when, ".") {
		rule.share, err = strconv.ParseFloat(when, 64)
	} else {
		rule.step, err = strconv.Atoi(when)
	}
	if err != nil || rule.step < 0 || rule.share < 0 || rule.share > 1 {
		return fmt.Errorf("%q is neither a step, such as 500, nor a share of the run from 0.0 to 1.0", when)
	}
	p.switches = append(p.switches, rule)
	return nil
}
