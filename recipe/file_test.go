package recipe_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/octocoral-ml/octocoral/recipe"
)

// saved returns the text that names a new file with these contents.
func saved(t *testing.T, contents string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "My Recipe.JSON")
	require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
	return "@" + path
}

func jsonOf(t *testing.T, name string) string {
	t.Helper()
	text, err := json.MarshalIndent(named(t, name), "", "\t")
	require.NoError(t, err)
	return string(text)
}

func TestEveryRecipeComesBackFromAFile(t *testing.T) {
	digests := map[string]bool{}
	for _, name := range recipe.Names() {
		text := saved(t, jsonOf(t, name))
		plan := parse(t, text)
		assert.Equal(t, named(t, name), plan.For("any", 0, 1), name)
		assert.Equal(t, text, plan.String())
		digests[plan.ID()] = true
	}
	assert.Len(t, digests, len(recipe.Names()))
	assert.Equal(t, "fp8:pow2=on", parse(t, "FP8:pow2=on").ID())
}

func TestAFileTakesThePlansKeys(t *testing.T) {
	file := saved(t, jsonOf(t, "fp8"))
	plan := parse(t, " "+file+" : LR=0.01:wgrad=bf16:bf16-from=5")
	assert.Equal(t, file+":lr=0.01:wgrad=bf16:bf16-from=5", plan.String())
	assert.Equal(t, parse(t, "fp8:wgrad=bf16").For("any", 4, 10), plan.For("any", 4, 10))
	assert.Equal(t, []int{5}, plan.Switches(10))
	_, err := recipe.Parse(file + ":pow2=on")
	require.ErrorContains(t, err, `key "pow2" does not apply to a file`)
}

func TestTheDigestIsOfTheRecipeAlone(t *testing.T) {
	clean := jsonOf(t, "bf16")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	const brief = `{"WeightGrad": {"A": {"Reuse": true}, "B": {"Reuse": true}}, "InputGrad": {"A": {"Spec": {"Format": 1}}, "B": {"Reuse": true}},
		"Forward": {"A": {"Spec": {"Format": 1}}, "B": {"Spec": {"Format": 1}}}}`
	for _, contents := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n") + "\r\n", wide, brief} {
		// Checkpoints store the digest, so it must not change.
		assert.Equal(t, "@e24da7621f6eabdb:lr=1", parse(t, saved(t, contents)+":lr=1").ID())
	}
}

func TestABadFileIsRefusedByName(t *testing.T) {
	clean := jsonOf(t, "fp8")
	for _, c := range []struct{ contents, want string }{
		{"", "unexpected end of JSON"},
		{"null", "it needs Forward, InputGrad and WeightGrad"},
		{`{"Forward": {"A": {}, "B": {}}}`, "it needs Forward, InputGrad and WeightGrad"},
		{clean + clean, "after top-level value"},
		{strings.Replace(clean, "Format", "Fromat", 1), `unknown field "Fromat"`},
		{strings.Replace(clean, `"Format": 3`, `"Format": "E4M3"`, 1), "Forward.A.Spec.Format"},
		{strings.ReplaceAll(clean, `"Format": 3`, `"Format": 4`), "E5M2 by E5M2"},
		{clean + strings.Repeat(" ", 1<<20), "over the limit of 1 MiB"},
	} {
		_, err := recipe.Parse(saved(t, c.contents))
		require.ErrorContains(t, err, c.want)
		require.ErrorContains(t, err, "My Recipe.JSON")
	}
	_, err := recipe.Parse("@" + filepath.Join(t.TempDir(), "absent.json"))
	require.ErrorIs(t, err, os.ErrNotExist)
}
