package report

import (
	"context"
	_ "embed"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

//go:embed testdata/probe.html
var probe string

// view is what the probe measures at one width, in one theme.
type view struct {
	Name                                                      string
	Dark                                                      bool
	Overflow, HiddenLabels, Foreign                           int
	TextContrast, LineContrast, SmallestLabel, NarrowestCurve float64
	NarrowestMap, RowDrift                                    float64
	CutLayers                                                 int
	// Shades has the contrast of each with the paper.
	Shades        []float64
	Dashes, Texts []string
}

func findChromium(t *testing.T) string {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	const reason = "there is no chromium, chromium-browser or google-chrome on PATH"
	if os.Getenv("OCTOCORAL_REQUIRE_BROWSER") == "1" {
		t.Fatal(reason)
	}
	t.Skip(reason)
	return ""
}

// browse also fails the test if the page asks for any other file.
func browse(t *testing.T, html string) (views []view) {
	chromium := findChromium(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, ok := map[string]string{"/": probe, "/report.html": html}[r.URL.Path]
		assert.True(t, ok, "the page asked for %s", r.URL)
		w.Header().Set("Content-Type", "text/html")
		_, _ = io.WriteString(w, content)
	}))
	defer server.Close()
	flags := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + t.TempDir(), "--dump-dom",
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // Chromium will not start as root with one
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var stderr strings.Builder
	browser := exec.CommandContext(ctx, chromium, append(flags, server.URL)...)
	browser.Stderr, browser.WaitDelay = &stderr, 30*time.Second
	dom, err := browser.Output()
	require.NoError(t, err, stderr.String())
	result := regexp.MustCompile(`application/json">(.+)</script>`).FindSubmatch(dom)
	require.NotNil(t, result, "the probe measured nothing: %s", stderr.String())
	require.NoError(t, json.Unmarshal(result[1], &views))
	return views
}

func TestPageInChromium(t *testing.T) {
	markup := `</title></svg></pre><script>document.write(1)</script><img src=x onerror="f()">&amp;{{.}}é` + strings.Repeat("w", 100)
	var runs []Run
	for i, recipe := range []string{"bf16", "fp8", "fp8-delayed", "mxfp8", "nvfp4", "fp4:k=2", markup} {
		gap := Number(i) / 1e4
		runs = append(runs, withHistory(1800, seeds(recipe, 2+gap, 2.001+2*gap, 2.002-gap)...)...)
		runs[3*i].Emulated = i > 2
	}
	layers := slices.Concat(layerNames(24)[88:], []string{markup})
	for i := range runs[3:] {
		runs[3+i].Casts = soundCasts(layers, 100_000, 2000)
	}
	castAt(runs[len(runs)-1], 2000, markup, "input").Amax = 1e6
	c := against(runs...)
	c.About = About{Title: markup, Commands: []string{ShellLine([]string{"gpt", markup})}, Facts: []Fact{{markup, markup}}, Entropy: 2}
	require.NotEmpty(t, c.Warnings())
	views := browse(t, render(t, c))
	require.Len(t, views, 4)
	for _, v := range views {
		assert.Equal(t, strings.Contains(v.Name, "dark"), v.Dark, v.Name)
		assert.Zero(t, v.Overflow, "%s scrolls sideways", v.Name)
		assert.Zero(t, v.HiddenLabels, "%s has labels off the page, or on each other", v.Name)
		assert.GreaterOrEqual(t, v.TextContrast, 4.5, v.Name)
		assert.GreaterOrEqual(t, v.LineContrast, 3.0, v.Name)
		assert.GreaterOrEqual(t, v.SmallestLabel, 12.0, v.Name)
		assert.Greater(t, v.NarrowestCurve, 0.6, v.Name)
		assert.Len(t, slices.Compact(slices.Sorted(slices.Values(v.Dashes))), 6, "%s tells recipes apart by colour alone", v.Name)
		assert.Zero(t, v.Foreign, v.Name)
		assert.Equal(t, []string{markup, "gpt '" + markup + "'", markup, markup, markup, markup, markup, markup, markup}, v.Texts, v.Name)
		assert.Greater(t, v.NarrowestMap, 48.0, v.Name)
		assert.Less(t, v.RowDrift, 1.0, "%s has rows that are not beside their labels", v.Name)
		assert.Zero(t, v.CutLayers, v.Name)
		require.Len(t, v.Shades, shadeCount)
		assert.Greater(t, v.Shades[0], 1.1, "%s shows a good cell as a blank", v.Name)
		for i := 1; i < shadeCount; i++ {
			assert.Greater(t, v.Shades[i]/v.Shades[i-1], 1.2, "%s tells shades %d and %d apart by hue alone", v.Name, i, i+1)
		}
	}
}
