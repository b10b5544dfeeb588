// Package chat renders Jinja chat templates as transformers does, and finds the
// assistant's replies in the text.
//
// The engine is github.com/ardanlabs/jinja. It trims white space and scopes a loop's
// variables otherwise than Jinja, and has no limit on time or memory. So a template is
// first cut into tokens (lex.go) and written out again (rewrite.go, expression.go), with
// calls to functions that count its work (work.go) or that follow Python (functions.go).
package chat

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/ardanlabs/jinja"
)

// Limits on a template. Published ones have under 20 KiB.
const (
	maxBytes     = 256 << 10
	maxTagTokens = 1 << 10
	maxDepth     = 64 // of blocks, of values and of macros' calls
	maxIndex     = 1 << 20

	// A rendering may read and make baseWork bytes, and more for each message and each of its bytes.
	baseWork, workPerMessage, workPerByte = 32 << 20, 64 << 10, 256
)

// A Message is one turn of a conversation.
type Message struct{ Role, Content string }

// A Template is a compiled chat template. It is safe for concurrent use.
type Template struct {
	engine    *jinja.Template
	variables map[string]jinja.Value
	functions map[string]function // those that the template names
	renderers sync.Pool
	frame     func() (frame, error)
}

var functionName = regexp.MustCompile(`\|` + private + `(filter_|method_)?(\w+)|\b(range|namespace|strftime_now|cycler)\b`)

// Compile reads a template. tokens has the special tokens by names such as bos_token.
func Compile(source string, tokens map[string]string) (*Template, error) {
	if len(source) > maxBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(source), maxBytes)
	}
	tags, err := lex(source)
	if err != nil {
		return nil, err
	}
	if strings.Contains(source, private) {
		return nil, errors.New("names that start with " + private + " are reserved")
	}
	if source, err = rewrite(tags); err != nil {
		return nil, err
	}
	t := &Template{variables: map[string]jinja.Value{"tools": jinja.None(), "documents": jinja.None()}, functions: map[string]function{}}
	if t.engine, err = jinja.Compile(source); err != nil {
		return nil, err
	}
	for name, token := range tokens {
		if strings.Contains(source, name) {
			t.variables[name] = jinja.NewString(token)
		}
	}
	for _, found := range functionName.FindAllStringSubmatch(source, -1) {
		f := map[string]map[string]function{"": meters, "filter_": filters, "method_": methods}[found[1]][found[2]]
		if found[3] != "" {
			f = globals[found[3]]
		} else if f == nil { // an error only if it is reached, since branches for tools use much that plain turns do not
			f = refused("the " + strings.TrimSuffix(found[1], "_") + " " + found[2])
		}
		t.functions[strings.TrimPrefix(found[0], "|")] = f
	}
	t.frame = sync.OnceValues(t.probe)
	return t, nil
}

// A renderer is a run with the variables whose functions are bound to it.
type renderer struct {
	run
	variables map[string]jinja.Value
}

func (t *Template) newRenderer() *renderer {
	r := &renderer{variables: maps.Clone(t.variables)}
	for name, f := range t.functions {
		r.variables[name] = jinja.NewCallable(name, func(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
			if r.err != nil {
				return jinja.Undefined(), r.err
			}
			v, err := f(&r.run, call{args, kwargs})
			r.err = err
			return v, err
		})
	}
	return r
}

var messageKeys = []string{"role", "content"}

// Render returns a conversation's text. now is the time that strftime_now gives.
func (t *Template) Render(messages []Message, generationPrompt bool, now time.Time) (text string, err error) {
	r, _ := t.renderers.Get().(*renderer)
	if r == nil {
		r = t.newRenderer()
	}
	r.run = run{left: baseWork, now: now}
	list := make([]jinja.Value, len(messages))
	for i, m := range messages {
		list[i] = jinja.NewDict()
		dict := list[i].AsDict()
		dict.Keys, dict.Data["role"], dict.Data["content"] = messageKeys, jinja.NewString(m.Role), jinja.NewString(m.Content)
		r.left += workPerMessage + workPerByte*(len(m.Role)+len(m.Content))
	}
	r.variables["messages"], r.variables["add_generation_prompt"] = jinja.NewList(list), jinja.NewBool(generationPrompt)
	defer func() {
		// The engine's values panic where they are not of the kind that a function asks for.
		if fault := recover(); fault != nil {
			text, err = "", fmt.Errorf("a function got arguments that it does not take (%v)", fault)
		}
		delete(r.variables, "messages")
		t.renderers.Put(r)
	}()
	text, err = t.engine.RenderValues(r.variables)
	return text, cmp.Or(r.err, err)
}
