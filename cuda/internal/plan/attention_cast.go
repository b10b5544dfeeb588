package plan

import "github.com/octocoral-ml/octocoral/internal/backend"

// attentionCast is the defines and arguments of attention_cast.cuh. Its zero value stands for no cast.
type attentionCast struct {
	settings                             []string
	codes, transposed, targets, partials backend.Tensor
}

func (c attentionCast) present() bool { return c.settings != nil }

// attentionThen plans a cast of attention's result as its epilogue, if it can.
func (p *plan) attentionThen(first backend.Kernel, f backend.Follower) bool {
	const warpRows = 32
	k, result := withGradients(first), backend.ChainInput(first, f.Kernel)
	a, cast := &k.Forward, f.Kernel.(*backend.Cast)
	t, settings, delayed := delayedTargets(cast)
	if !delayed || !t.present() || cast.Dense.Present() || !cast.Source.Copies(result) || k.DOut.Present() && !isPacked(k) {
		return false
	}
	if shape := a.Shape(); shape.Width%panelCols != 0 || shape.Queries%attentionTileRows != 0 || p.attentionMethod(a, headAlignment(k)) != attentionWGMMA {
		return false
	}
	sums := cast.ColumnSums
	epilogue := attentionCast{
		settings: append(settings, defines("KEEP", !f.Discard, "SUMS", sums.Present(), "ALIGNED", true, "INSIDE", true)...),
		codes:    cast.Rows.Codes, transposed: cast.Cols.Codes, targets: t.table(p),
	}
	epilogue.partials = p.columnPartials(sums, result.Rows, warpRows)
	p.attention(k, epilogue)
	return true
}
