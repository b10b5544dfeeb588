package recipe

import (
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
	solverKey    = "solver"
	rateKey      = "lr"
	headKey      = "head"
	layerPrefix  = "layer."
	switchSuffix = "-from"
)

var (
	optimizers = catalog[string]{{"fp32", "fp32"}, {"o1", "o1"}, {"o2", "o2"}, {"o3", "o3"}}
	solvers    = catalog[string]{{"adamw", "adamw"}, {"muon", "muon"}}
	// planKeys are those that every recipe takes, as advice lists them.
	planKeys = slices.Concat(productNames[:], []string{rateKey, solverKey, optimizerKey, headKey, layerPrefix + "PATTERN", "NAME" + switchSuffix})
)

// setting is one key=value.
type setting struct{ key, value string }

func (s setting) String() string { return s.key + "=" + s.value }

// Parse reads NAME[:key=value...], ignoring letter case and the spaces around
// each part. Every recipe takes these keys:
//
//	fprop=NAME          that product is recipe NAME's; likewise dgrad and wgrad
//	lr=RATE             the run's learning rate
//	solver=NAME         adamw or muon
//	optimizer=LEVEL     fp32, o1, o2 or o3
//	head=NAME           the output head takes recipe NAME
//	layer.PATTERN=NAME  layers that match, as in path.Match, take recipe NAME; the first match wins
//	NAME-from=X         every layer takes recipe NAME from step X, or from
//	                    that share of the run if X has a decimal point
//
// The other keys, which docs/recipes.md lists, adjust the leading recipe alone.
// Parse refuses a key that does not apply to it, a repeated key, and a
// combination that cannot work.
//
// In place of the leading NAME, @FILE.json makes Parse read that file: a
// [quant.Recipe] as encoding/json writes it, which takes only the keys above.
func Parse(text string) (Plan, error) {
	text = strings.TrimSpace(text)
	var p Plan
	var err error
	if strings.HasPrefix(text, filePrefix) {
		err = p.fromFile(text)
	} else {
		name, _, _ := strings.Cut(normalize(text), ":")
		p.text = strings.TrimSpace(name)
		var d design
		if d, err = designs.find("recipe", p.text); err != nil {
			return Plan{}, err
		}
		err = p.configure(text, func(adjustments []setting) (stage, error) {
			err := d.adjust(adjustments)
			return d.stage(), err
		})
	}
	if err != nil {
		return Plan{}, fmt.Errorf("recipe %q: %w", text, err)
	}
	return p, nil
}

func (p *Plan) fromFile(text string) error {
	parts := fileText.FindStringSubmatch(text)
	if parts == nil {
		return errors.New("the name of a recipe's file must end in .json")
	}
	r, err := readFile(parts[1])
	if err != nil {
		return err
	}
	err = p.configure(parts[2], func(adjustments []setting) (stage, error) {
		if len(adjustments) > 0 {
			return stage{}, fmt.Errorf("key %q does not apply to a file: change the file, or use %s", adjustments[0].key, either(planKeys))
		}
		return stage{recipe: r}, nil
	})
	p.id, p.text = filePrefix+digest(r)+p.text, filePrefix+parts[1]+p.text
	return err
}

// configure applies the keys after text's first colon. leading is given those that adjust the leading recipe.
func (p *Plan) configure(text string, leading func(adjustments []setting) (stage, error)) error {
	settings, err := split(strings.Split(normalize(text), ":")[1:])
	if err != nil {
		return err
	}
	var adjustments []setting
	var products [3]*quant.Recipe
	for _, s := range settings {
		p.text += ":" + s.String()
		switch product := slices.Index(productNames[:], s.key); {
		case product >= 0:
			products[product], err = namedAt(s.value)
		case s.key == rateKey:
			err = positive(&p.rate, s.value)
		case s.key == solverKey:
			p.solver, err = solvers.find("solver", s.value)
		case s.key == optimizerKey:
			p.optimizer, err = optimizers.find("level", s.value)
		case s.key == headKey:
			p.head, err = namedAt(s.value)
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
	if p.leading, err = leading(adjustments); err != nil {
		return err
	}
	return p.leading.replace(products)
}

func namedAt(name string) (*quant.Recipe, error) {
	r, err := Named(name)
	return &r, err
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
	from, err := parseMoment(when)
	p.switches = append(p.switches, switchRule{from, d.stage()})
	return err
}

func parseMoment(text string) (m moment, err error) {
	if strings.Contains(text, ".") {
		m.share, err = strconv.ParseFloat(text, 64)
	} else {
		m.step, err = strconv.Atoi(text)
	}
	if err != nil || m.step < 0 || m.share < 0 || m.share > 1 {
		return m, fmt.Errorf("%q is neither a step, such as 500, nor a share of the run from 0.0 to 1.0", text)
	}
	return m, nil
}
