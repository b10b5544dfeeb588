package report

import (
	"iter"
	"maps"
	"math"
	"slices"
)

// tensorNames are surveyed apart, as their formats and their sizes differ.
var tensorNames = [...]string{"input", "weight", "gradient"}

// A heat map has up to mostColumns, and fewer if all of a page's would pass mostCells.
const (
	mostColumns = 40
	mostCells   = 150_000
)

// grid is the rows and columns that all of a page's heat maps share.
type grid struct {
	layers  []string
	rowOf   map[string]int
	steps   []int
	columns int
}

func newGrid(runs []Run) grid {
	g := grid{rowOf: map[string]int{}}
	steps := map[int]bool{}
	for _, run := range runs {
		for casts := range byStep(run.Casts) {
			steps[casts[0].Step] = true
			g.addLayers(casts)
		}
	}
	g.steps = slices.Sorted(maps.Keys(steps))
	rows := len(Recipes(runs)) * len(measures) * len(tensorNames) * len(g.layers)
	g.columns = max(1, min(len(g.steps), mostColumns, mostCells/max(1, rows)))
	return g
}

// addLayers puts a new layer after the one that it followed, to keep the forward order.
func (g *grid) addLayers(casts []Cast) {
	next := 0
	for _, cast := range casts {
		if _, ok := g.rowOf[cast.Layer]; !ok {
			g.layers = slices.Insert(g.layers, next, cast.Layer)
			for row := next; row < len(g.layers); row++ {
				g.rowOf[g.layers[row]] = row
			}
		}
		next = g.rowOf[cast.Layer] + 1
	}
}

func (g grid) columnOf(step int) int {
	i, _ := slices.BinarySearch(g.steps, step)
	return i * g.columns / len(g.steps)
}

// byStep yields the casts of each step in turn.
func byStep(casts []Cast) iter.Seq[[]Cast] {
	return func(yield func([]Cast) bool) {
		for start, end := 0, 0; start < len(casts); start = end {
			for end < len(casts) && casts[end].Step == casts[start].Step {
				end++
			}
			if !yield(casts[start:end]) {
				return
			}
		}
	}
}

// reading is a cast, and its figure by some measure.
type reading struct {
	Cast
	seed   uint64
	figure float64
}

// survey is the worst that one recipe's casts did, over all its seeds.
type survey struct {
	grid
	seeds   int
	narrow  bool
	tensors [len(tensorNames)]tensorSurvey
	// firstNotFinite is nil if every cast was finite.
	firstNotFinite *reading
}

// tensorSurvey holds, for each measure, a heat map row by row, and each layer's worst reading or nil.
type tensorSurvey struct {
	formats []string
	cells   [len(measures)][]shade
	worst   [len(measures)][]*reading
}

func newSurvey(g grid, runs []Run, recipe string) *survey {
	s := &survey{grid: g}
	for t := range s.tensors {
		for m := range measures {
			s.tensors[t].cells[m] = make([]shade, len(g.layers)*g.columns)
			s.tensors[t].worst[m] = make([]*reading, len(g.layers))
		}
	}
	for _, run := range runs {
		if run.Recipe == recipe && len(run.Casts) > 0 {
			s.seeds++
			for casts := range byStep(run.Casts) {
				s.addStep(casts, run.Seed)
			}
		}
	}
	return s
}

func (s *survey) addStep(casts []Cast, seed uint64) {
	column := s.columnOf(casts[0].Step)
	for t, tensor := range tensorNames {
		usual := usualAmax(casts, tensor)
		for _, cast := range casts {
			if cast.Tensor == tensor {
				row := s.rowOf[cast.Layer]
				s.tensors[t].add(cast, seed, usual, row, row*s.columns+column)
				s.narrow = s.narrow || cast.narrow()
			}
		}
	}
	if cast, ok := sourceOfNotFinite(casts); ok && (s.firstNotFinite == nil || cast.Step < s.firstNotFinite.Step) {
		s.firstNotFinite = &reading{Cast: cast, seed: seed}
	}
}

func (t *tensorSurvey) add(cast Cast, seed uint64, usualAmax float64, row, cell int) {
	if !slices.Contains(t.formats, cast.Format) {
		t.formats = append(t.formats, cast.Format)
	}
	for m, measure := range measures {
		figure := measure.of(cast, usualAmax)
		if cast.finite() {
			t.cells[m][cell] = max(t.cells[m][cell], measure.shadeOf(figure))
		} else {
			t.cells[m][cell] = notFinite
		}
		if math.IsNaN(figure) || math.IsInf(figure, 0) {
			continue
		}
		if worst := t.worst[m][row]; worst == nil || measure.worse(figure, worst.figure) {
			t.worst[m][row] = &reading{cast, seed, figure}
		}
	}
}

// sourceOfNotFinite returns the first of a step's casts to meet a NaN or an Inf. Gradients
// come after all the others, and from the last layer to the first.
func sourceOfNotFinite(casts []Cast) (source Cast, found bool) {
	for _, cast := range casts {
		if !cast.finite() {
			if source, found = cast, true; cast.Tensor != "gradient" {
				break
			}
		}
	}
	return source, found
}
