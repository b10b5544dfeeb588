package reference

import (
	"math"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

func gains(n backend.Norm) []float32 {
	gamma := load(n.Gamma)
	if n.ZeroCentered {
		for i := range gamma {
			gamma[i]++
		}
	}
	return gamma
}

// normalize replaces x by its norm, and writes the norm's statistics.
func normalize(x []float32, cols int, n backend.Norm) {
	gamma, beta := gains(n), load(n.Beta)
	stats := backend.Elements[float32](n.Stats)
	for r := range len(x) / cols {
		row := x[r*cols:][:cols]
		var mean, variance float64
		if !n.RMS {
			for _, value := range row {
				mean += float64(value)
			}
			mean /= float64(cols)
		}
		for _, value := range row {
			variance += (float64(value) - mean) * (float64(value) - mean) / float64(cols)
		}
		rstd := 1 / math.Sqrt(variance+float64(n.Epsilon))
		stats[2*r], stats[2*r+1] = float32(mean), float32(rstd)
		for c, value := range row {
			z := (float64(value) - mean) * rstd * float64(gamma[c])
			if beta != nil {
				z += float64(beta[c])
			}
			row[c] = float32(z)
		}
	}
}

func normBackward(k *backend.NormBackward) {
	cols := k.X.Cols
	x, dz, gamma, stats := load(k.X), load(k.DZ), gains(k.Norm), load(k.Norm.Stats)
	dx, dGamma, dBeta := make([]float64, len(x)), make([]float64, cols), make([]float64, cols)
	h, u := make([]float64, cols), make([]float64, cols)
	for r := range k.X.Rows {
		mean, rstd := float64(stats[2*r]), float64(stats[2*r+1])
		var meanU, meanUH float64
		for c := range cols {
			grad := float64(dz[r*cols+c])
			h[c], u[c] = (float64(x[r*cols+c])-mean)*rstd, grad*float64(gamma[c])
			dGamma[c] += grad * h[c]
			dBeta[c] += grad
			meanUH += u[c] * h[c] / float64(cols)
			if !k.Norm.RMS {
				meanU += u[c] / float64(cols)
			}
		}
		for c := range cols {
			dx[r*cols+c] = rstd * (u[c] - meanU - h[c]*meanUH)
		}
	}
	addTo(dx, k.Addend)
	store(k.DX, dx)
	storeGradient(k.DGamma, dGamma)
	storeGradient(k.DBeta, dBeta)
}
