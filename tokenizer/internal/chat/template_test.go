package chat

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// What templates write is compared with transformers in the parent package.

func render(source string) (string, error) {
	template, err := Compile(source, nil)
	if err != nil {
		return "", err
	}
	return template.Render([]Message{{"user", "hello"}}, false, time.Date(2024, 7, 6, 15, 4, 5, 0, time.UTC))
}

func TestHostileTemplatesStop(t *testing.T) {
	const work = "too much work"
	again := func(statement string) string { return "{% set a = 'aaaaaaaa' %}" + strings.Repeat(statement, 50) }
	for source, want := range map[string]string{
		"{{ range(9999999999999) }}": work,
		"{{ range(0, 1, 0) }}":       work,
		"{% for a in range(999) %}{% for b in range(999) %}{% for c in range(999) %}{% endfor %}{% endfor %}{% endfor %}": work,
		"{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(50) }}":                                         work,
		again("{% set a = a ~ a %}"):                                       work,
		again("{% set a = [a, a] %}"):                                      work,
		again("{% set a = a.replace('a', a) %}"):                           work,
		again("{% set a = a | join(a) %}"):                                 work,
		again("{% set a = a | tojson %}"):                                  work,
		again("{% set a %}{{ a }}{{ a }}{% endset %}"):                     work,
		again("{% set a = [[[[a]]]] %}"):                                   "nested over 64",
		again("{% set f = a.replace %}{% set a = f('a', a) %}"):            "not callable",
		"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}":                  "over 64 deep",
		"{% macro f(a=f()) %}{% endmacro %}{{ f() }}":                      "default",
		"{% set n = namespace() %}{% set n.n = [n] %}{{ n }}":              "namespace inside",
		"{% set d = {} %}{% set d.d = d %}{{ d }}":                         "only a namespace",
		"{{ messages ~ messages.append(messages) }}":                       "the method append",
		"{{ 'a' * 99999999999 }}":                                          "only on numbers",
		"{{ 'abc'[0:99999999 * 99999999:2] }}":                             "the index",
		"{{ " + strings.Repeat("(", 9999) + " }}":                          "over 1024 tokens",
		strings.Repeat("{% if 1 %}", 999):                                  "nested over 64",
		strings.Repeat(" ", maxBytes+1):                                    "the limit is",
		"{% set " + private + "use = range %}":                             "reserved",
		"{% set range = 1 %}{{ 'a'.startswith(1) }}":                       "arguments that it does not take",
		"{% set s = range(9999) | list %}{{ s | select('in', s) | list }}": "",
	} {
		if _, err := render(source); want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want, "%.80s", source)
		}
	}
}

func TestWhatIsNotSupportedIsRefusedByName(t *testing.T) {
	for source, want := range map[string]string{
		"\n\n{% include 'a' %}":           "line 3: the statement include",
		"{{ 'a' | indent }}":              "the filter indent",
		"{{ '{}'.format(1) }}":            "the method format",
		"{{ '%s' % 1 }}":                  "only on numbers",
		"{{ ['a'] | map('upper') }}":      "map with other",
		"{{ strftime_now('%j') }}":        "strftime_now's %j",
		"{% set a, b = 1, 2 %}":           "one variable",
		"{% for a in b %}\n":              "line 1: the for is not closed",
		"{% endif %}":                     "the endif closes nothing",
		"{{ 'a }}":                        "not closed",
		"a\nb\n{{ 1 + }}":                 "line 3",
		"{{ raise_exception('a role') }}": "a role",
	} {
		_, err := render(source)
		assert.ErrorContains(t, err, want)
	}
}

func TestAnUnknownFilterIsNoErrorUntilItIsReached(t *testing.T) {
	text, err := render("{% if tools %}{{ tools | indent }}{% endif %}{{ strftime_now('1 Jan: %d %b %Y, %-d%%') }}")
	require.NoError(t, err)
	assert.Equal(t, "1 Jan: 06 Jul 2024, 6%", text)
}
