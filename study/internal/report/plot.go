package report

import (
	"bytes"
	"fmt"
	"image/color"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
	"gonum.org/v1/plot/vg/vgsvg"
)

const (
	figureWidth  = 8 * vg.Inch
	panelHeight  = 3.2 * vg.Inch
	legendRow    = 15 // points
	margin       = 10 // points
	titleColumns = 90
)

// Recipes differ both in Okabe and Ito's colours, which colour-blind readers can
// tell apart, and in dashes. Six of one and five of the other make thirty styles.
var (
	colours = []color.RGBA{
		{0x00, 0x72, 0xB2, 0xFF}, {0xD5, 0x5E, 0x00, 0xFF}, {0x00, 0x9E, 0x73, 0xFF},
		{0xCC, 0x79, 0xA7, 0xFF}, {0xE6, 0x9F, 0x00, 0xFF}, {0x56, 0xB4, 0xE9, 0xFF},
	}
	dashes = [][]vg.Length{{6, 3}, {2, 2}, {8, 2, 2, 2}, {12, 3}, {6, 2, 2, 2, 2, 2}}
)

// Plot draws the training losses, and below them each run's gap to the baseline, if there
// is one. A recipe's seeds share its style.
func (c Comparison) Plot() (png, svg []byte, err error) {
	fig := c.newFigure()
	render := func(canvas vg.CanvasWriterTo) ([]byte, error) {
		fig.draw(draw.New(canvas))
		var image bytes.Buffer
		_, err := canvas.WriteTo(&image)
		return image.Bytes(), err
	}
	if png, err = render(vgimg.PngCanvas{Canvas: vgimg.NewWith(vgimg.UseWH(figureWidth, fig.height()), vgimg.UseDPI(144))}); err != nil {
		return nil, nil, err
	}
	svg, err = render(vgsvg.New(figureWidth, fig.height()))
	return png, svg, err
}

// figure is a column of panels over one axis of steps, with the legend below.
type figure struct {
	panels [][]*plot.Plot
	palette
}

func (c Comparison) newFigure() *figure {
	t := timelineOf(c.Runs)
	losses, gaps := newPanel("training loss (nats)", t.steps), newPanel(fmt.Sprintf("gap to %s (%%)", printable(c.Baseline)), t.steps)
	losses.Title.Text, losses.Title.Padding = wrapped(printable(c.Title), titleColumns), margin
	fig := &figure{panels: [][]*plot.Plot{{losses}}, palette: c.palette()}
	addCurve(gaps, plotter.XYs{{X: 0}, {X: float64(t.steps)}}, fig.styleOf(c.Baseline))
	for _, run := range c.Runs {
		style := fig.styleOf(run.Recipe)
		addCurve(losses, t.losses(run), style)
		if baseline, ok := c.baselineOf(run); ok {
			addCurve(gaps, t.gaps(run, baseline), style)
			fig.panels = [][]*plot.Plot{{losses}, {gaps}}
		}
	}
	// Zero gets a tick, and room on both sides: a gap must be seen for its size.
	y := newScale([]float64{0, gaps.Y.Min, gaps.Y.Max}).padded()
	gaps.Y.Min, gaps.Y.Max, gaps.Y.Tick.Marker = y.low, y.high, plot.ConstantTicks(y.marks())
	fig.panels[len(fig.panels)-1][0].X.Label.Text = t.label()
	return fig
}

func (p palette) styleOf(recipe string) draw.LineStyle {
	if recipe == p.baseline {
		return draw.LineStyle{Color: color.Black, Width: 1.2}
	}
	n := p.number(recipe)
	return draw.LineStyle{Color: colours[n%len(colours)], Dashes: dashes[n%len(dashes)], Width: 1.6}
}

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

func newPanel(label string, steps int) *plot.Plot {
	p := plot.New()
	p.Title.TextStyle.Font = sans(12)
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font, axis.Label.Padding = sans(10), sans(9), 4
	}
	p.X.Min, p.X.Max, p.Y.Label.Text = 0, float64(steps), label
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{Y: 0xE0}, color.Gray{Y: 0xE0}
	p.Add(grid)
	return p
}

func addCurve(p *plot.Plot, points plotter.XYs, style draw.LineStyle) {
	if len(points) > 0 {
		p.Add(&plotter.Line{XYs: points, LineStyle: style})
	}
}

// legendShape returns as many columns as the longest name allows, and the rows that they need.
func (f *figure) legendShape() (columns, rows int) {
	longest := 0
	for _, recipe := range f.recipes {
		longest = max(longest, len(recipe))
	}
	columns = max(1, min(4, 90/(longest+10)))
	return columns, (len(f.recipes) + columns - 1) / columns
}

func (f *figure) height() vg.Length {
	_, rows := f.legendShape()
	return vg.Length(len(f.panels))*panelHeight + vg.Length(rows*legendRow+3*margin)
}

func (f *figure) draw(canvas draw.Canvas) {
	canvas.SetColor(color.White)
	canvas.Fill(canvas.Path())
	columns, rows := f.legendShape()
	legendTop := vg.Length(rows*legendRow + margin)
	tiles := draw.Tiles{Rows: len(f.panels), Cols: 1, PadY: margin, PadTop: margin, PadLeft: margin, PadRight: 2 * margin, PadBottom: legendTop + margin}
	for i, row := range plot.Align(f.panels, tiles, canvas) {
		f.panels[i][0].Draw(row[0])
	}
	text := draw.TextStyle{Color: color.Black, Font: sans(10), YAlign: draw.YCenter, Handler: plot.DefaultTextHandler}
	for i, recipe := range f.recipes {
		x := 6*margin + vg.Length(i%columns)*(figureWidth-8*margin)/vg.Length(columns)
		y := legendTop - vg.Length(i/columns*legendRow+legendRow/2)
		canvas.StrokeLine2(f.styleOf(recipe), x, y, x+3*margin, y)
		canvas.FillText(text, vg.Point{X: x + 3.6*margin, Y: y}, printable(recipe))
	}
}
