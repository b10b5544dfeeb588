package pattern

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// What only Oniguruma has is compared with it in the parent package.

func matches(p *Pattern, text string) (found [][]int) {
	p.Matches(text, func(start, end int) { found = append(found, []int{start, end}) })
	return found
}

func TestRandomPatternsMatchAsInGo(t *testing.T) {
	rng, compared := rand.New(rand.NewPCG(1, 1)), 0
	some := func(count int, pieces string) (text string) {
		choices := strings.Split(pieces, " ")
		for range count {
			text += choices[rng.IntN(len(choices))]
		}
		return text
	}
	for range 5000 {
		source := some(1+rng.IntN(6), `a a? a* a+ a*? b b+? b?? é{2} [ab]{1,2} [^a]{2,} . | | (a|ab) (?:b|a+){0,2} (?i:a)+ \d`)
		p, err := Compile(source)
		if err != nil {
			require.ErrorContains(t, err, "the empty string", source)
			continue
		}
		text := some(20, "a a a b b A é 1 \n")
		require.Equal(t, regexp.MustCompile(source).FindAllStringIndex(text, -1), matches(p, text), "%s in %q", source, text)
		compared++
	}
	assert.Greater(t, compared, 2000)
}

// Plain backtracking would need from minutes to for ever.
func TestTimeIsLinear(t *testing.T) {
	text := strings.Repeat("a", 200_000)
	for source, want := range map[string]int{`a*a*a*a*a*b`: 0, `a*b|a`: len(text), `(?:a|a|aa){12}b`: 0, `a+(?=b)`: 0} {
		p, err := Compile(source)
		require.NoError(t, err)
		assert.Len(t, matches(p, text), want, source)
	}
}

func TestWhatIsNotSupportedIsRefusedByName(t *testing.T) {
	for source, want := range map[string]string{
		`(a+)+`: "without bound", `a*`: "empty string", `(a?){2}b`: "may be empty", `(?<=a)b`: `"(?<="`, `^a`: `"^a"`,
		`a(?=bc)`: "one character", `\w`: `\w`, `(a)\1`: `\1`, `\p{Greek}`: `\p{Greek}`, `[a&&b]`: "intersection",
		`[[:alpha:]]`: "nested", `[b-a]`: "range", `(?i:é)`: "ASCII", `(?i:ss)`: `"ss"`, `a{1,3}+`: "{1,3}+",
		`(a`: "unclosed", `a)`: "closes nothing", `a\`: "ends inside", `((a{999}){999}){999}`: "instructions",
		strings.Repeat("(", 5000): "the limit is",
	} {
		_, err := Compile(source)
		assert.ErrorContains(t, err, want, "%.20s", source)
	}
}

func FuzzPattern(f *testing.F) {
	f.Add(`(?i:'s|[a-c])|[^\r\p{L}]?+\x{41}{1,3}?|\s+(?!\S)|.$`, "a 'S  A\n")
	f.Fuzz(func(t *testing.T, source, text string) {
		if p, err := Compile(source); err == nil {
			last := 0
			for _, match := range matches(p, text) {
				require.True(t, last <= match[0] && match[0] < match[1] && match[1] <= len(text))
				last = match[1]
			}
		}
	})
}
