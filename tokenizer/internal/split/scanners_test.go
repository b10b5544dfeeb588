package split

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/octocoral-ml/octocoral/tokenizer/internal/chars"
	"github.com/octocoral-ml/octocoral/tokenizer/internal/pattern"
)

func words(step Step, text string) (all []string) {
	step.Split(text, func(word string) { all = append(all, word) })
	return all
}

func TestScannersEqualTheirPatterns(t *testing.T) {
	pieces := strings.Split(" | | |\n|\r|\t|\u00a0|\u0085|'|'|s|ſ|T|re|Ll|ve|m|d|中|\u1c89|1|23|½|.|\u0301|\x1c|\xff|\xe4", "|")
	for _, source := range []string{GPT2Pattern, Llama3Pattern, QwenPattern} {
		compiled, err := pattern.Compile(source)
		require.NoError(t, err)
		general, err := Delimited(compiled.Matches, "Isolated", false)
		require.NoError(t, err)
		scanner, rng := NewScanner(source, chars.Unicode16()), rand.New(rand.NewPCG(1, 1))
		for range 20_000 {
			text := ""
			for range 1 + rng.IntN(10) {
				if text += pieces[rng.IntN(len(pieces))]; rng.IntN(10) == 0 {
					text += string(rng.Int32N(0x20000))
				}
			}
			if want, got := words(general, text), words(scanner, text); !slices.Equal(want, got) {
				t.Fatalf("%s gives %+q, and its scanner %+q", source, want, got)
			}
		}
	}
}
