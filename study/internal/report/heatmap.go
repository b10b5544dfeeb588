package report

import (
	"fmt"
	"slices"
)

// layersView is the page's section on what quantizing did to each layer.
type layersView struct {
	Rows, Columns, FirstStep, LastStep, OutOfLine int
	Recipes                                       []recipeLayers
}

// recipeLayers has only warnings if the recipe quantizes nothing.
type recipeLayers struct {
	Recipe   string
	Warnings []warning
	Rankings []Fact
	Labels   []layerLabel
	Panels   []panel
}

type layerLabel struct {
	Name   string
	Warned bool
}

// panel is one measure: its scale, and a heat map for each tensor.
type panel struct {
	Title string
	Key   []swatch
	Edges []tick
	Maps  []heatMap
}

type swatch struct{ Class, At string }

type heatMap struct {
	Tensor  string
	Strokes []stroke
}

// stroke is all the cells of one shade, as one path: an element for each would take megabytes.
type stroke struct{ Class, Path string }

// newLayersView returns nil if there is nothing to show.
func newLayersView(runs []Run) *layersView {
	g := newGrid(runs)
	var recipes []recipeLayers
	for _, recipe := range Recipes(runs) {
		s := newSurvey(g, runs, recipe)
		view := recipeLayers{Recipe: recipe, Warnings: s.warnings()}
		if s.narrow {
			view.Rankings, view.Labels, view.Panels = s.rankings(), labelLayers(g.layers, view.Warnings), s.panels()
		}
		if s.narrow || view.Warnings != nil {
			recipes = append(recipes, view)
		}
	}
	if recipes == nil {
		return nil
	}
	return &layersView{
		Rows: len(g.layers), Columns: g.columns, FirstStep: g.steps[0], LastStep: g.steps[len(g.steps)-1],
		OutOfLine: outOfLine, Recipes: recipes,
	}
}

func labelLayers(layers []string, warnings []warning) (labels []layerLabel) {
	for _, layer := range layers {
		labels = append(labels, layerLabel{layer, slices.ContainsFunc(warnings, func(w warning) bool { return w.Layer == layer })})
	}
	return labels
}

func (s *survey) panels() (panels []panel) {
	at := func(i int) string { return fmt.Sprintf("%g%%", 100*float64(i)/shadeCount) }
	for m, measure := range measures {
		p := panel{Title: measure.title}
		for i := range shadeCount {
			p.Key = append(p.Key, swatch{Class: shade(i + 1).class(), At: at(i)})
		}
		for i, edge := range measure.edges {
			p.Edges = append(p.Edges, tick{At: at(i + 1), Label: fmt.Sprint(edge)})
		}
		for t, tensor := range tensorNames {
			p.Maps = append(p.Maps, heatMap{Tensor: tensor, Strokes: strokesOf(s.tensors[t].cells[m], s.columns)})
		}
		panels = append(panels, p)
	}
	return panels
}

func (s shade) class() string {
	if s == notFinite {
		return "not-finite"
	}
	return fmt.Sprint("shade-", uint8(s))
}

// strokesOf draws each run of equal cells as a line along its row.
func strokesOf(cells []shade, columns int) (strokes []stroke) {
	var paths [notFinite + 1][]byte
	for start, end := 0, 0; start < len(cells); start = end {
		s, row := cells[start], start/columns
		for end < (row+1)*columns && cells[end] == s {
			end++
		}
		paths[s] = fmt.Appendf(paths[s], "M%d %dh%d", start%columns, row, end-start)
	}
	for s, path := range paths {
		if shade(s) != blank && path != nil {
			strokes = append(strokes, stroke{shade(s).class(), string(path)})
		}
	}
	return strokes
}
