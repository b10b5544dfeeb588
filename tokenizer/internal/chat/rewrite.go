package chat

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A block is a statement that is still open.
type block struct {
	tag
	body     strings.Builder
	assigned map[string]bool // the variables that are set in its scope; an if shares that of its parent
}

// rewrite returns the template as the engine is to see it: without text between tags,
// which it trims wrongly, and with calls that count the work done.
func rewrite(tags []tag) (string, error) {
	open := []*block{{assigned: map[string]bool{}}}
	line := 1
	for _, t := range tags {
		top := open[len(open)-1]
		for ; line < t.line; line++ { // so that the engine's errors name the right line
			top.body.WriteString("{#\n#}")
		}
		if t.kind != '%' {
			top.body.WriteString("{{ " + expression(t.tokens) + " }}")
			continue
		}
		var err error
		if open, err = statement(open, t); err != nil {
			return "", fmt.Errorf("line %d: %w", t.line, err)
		}
	}
	if top := open[len(open)-1]; len(open) > 1 {
		return "", fmt.Errorf("line %d: the %s is not closed", top.line, top.tokens[0])
	}
	return open[0].body.String(), nil
}

func statement(open []*block, t tag) ([]*block, error) {
	top, keyword := open[len(open)-1], t.tokens[0]
	if keyword == "set" && len(t.tokens) > 2 {
		return open, top.assign(t.tokens[1:])
	}
	switch keyword {
	case "if", "generation", "for", "macro", "set":
		if len(open) > maxDepth {
			return nil, fmt.Errorf("blocks are nested over %d deep", maxDepth)
		}
		inner := &block{tag: t, assigned: top.assigned}
		if keyword == "for" || keyword == "macro" {
			inner.assigned = map[string]bool{}
		}
		return append(open, inner), nil
	case "endif", "endgeneration", "endfor", "endmacro", "endset":
		if len(open) == 1 || keyword != "end"+top.tokens[0] {
			return nil, fmt.Errorf("the %s closes nothing", keyword)
		}
		text, err := top.close(len(open))
		open[len(open)-2].body.WriteString(text)
		return open[:len(open)-1], err
	case "elif", "else", "break", "continue":
		top.body.WriteString("{% " + keyword + " " + expression(t.tokens[1:]) + " %}")
		return open, nil
	}
	return nil, fmt.Errorf("the statement %.20s is not supported", keyword)
}

// assign writes name = value, or namespace.name = value.
func (b *block) assign(tokens []string) error {
	switch equals := slices.Index(tokens, "="); {
	case equals == 1 && isName(tokens[0]):
		b.assigned[tokens[0]] = true
		fmt.Fprintf(&b.body, "{%% set %s = %s %%}", tokens[0], expression(tokens[2:]))
	case equals == 3 && isName(tokens[0]) && tokens[1] == "." && isName(tokens[2]):
		fmt.Fprintf(&b.body, "{{ %s|%sstore(%s, %s) }}", tokens[0], private, quote(tokens[2]), expression(tokens[4:]))
	default:
		return errors.New("set is supported only for one variable, without a filter")
	}
	return nil
}

// close returns the whole of a block.
func (b *block) close(depth int) (string, error) {
	body, head := b.body.String(), b.tokens[1:]
	switch b.tokens[0] {
	case "if":
		return "{% if " + expression(head) + " %}" + body + "{% endif %}", nil
	case "for":
		return b.loop(depth)
	case "macro":
		if err := checkMacro(head); err != nil {
			return "", err
		}
		return fmt.Sprintf("{%% macro %s %%}{{ %d|%senter }}%s{{ 0|%[3]sleave }}{%% endmacro %%}", strings.Join(head, ""), len(body), private, body), nil
	case "set":
		if len(head) != 1 || !isName(head[0]) {
			return "", errors.New("set needs a variable")
		}
		b.assigned[head[0]] = true
		return "{% set " + head[0] + " %}" + body + "{% endset %}", nil
	}
	return body, nil
}

func (b *block) loop(depth int) (string, error) {
	in := slices.Index(b.tokens, "in")
	if in < 2 || slices.Contains(b.tokens, "recursive") {
		return "", errors.New("for needs variables and an in, and may not be recursive")
	}
	variables := slices.DeleteFunc(slices.Clone(b.tokens[1:in]), func(t string) bool { return t == "," || nesting(t) != 0 })
	items, condition, level := b.tokens[in+1:], "", 0
	for i, t := range items {
		if level += nesting(t); t == "if" && level == 0 {
			items, condition = items[:i], " if "+expression(items[i+1:])
			break
		}
	}
	// In Jinja each round starts from the variables outside. The engine would keep the last round's.
	var save, restore strings.Builder
	for _, name := range slices.Sorted(maps.Keys(b.assigned)) {
		if !slices.Contains(variables, name) {
			fmt.Fprintf(&save, "{%% set %s%d%s = %[3]s %%}", private, depth, name)
			fmt.Fprintf(&restore, "{%% set %[3]s = %[1]s%[2]d%[3]s %%}", private, depth, name)
		}
	}
	body := restore.String() + b.body.String()
	return fmt.Sprintf("%s{%% for %s in (%s)|%srounds(%d)%s %%}%s{%% endfor %%}",
		save.String(), strings.Join(variables, ","), expression(items), private, len(body)+len(condition), condition, body), nil
}

// checkMacro allows only defaults that do no work, and that the engine, which cuts the list at every comma, reads right.
func checkMacro(head []string) error {
	if len(head) < 3 || head[1] != "(" {
		return errors.New("a macro needs a name and parameters")
	}
	for i := 2; i < len(head)-1; i++ {
		t, previous := head[i], head[i-1]
		plain := isName(t) || '0' <= t[0] && t[0] <= '9' || isString(t) && !strings.Contains(t, ",")
		empty := (t == "[" || t == "{") && previous == "=" && nesting(head[i+1]) < 0 || t == "]" || t == "}"
		if t != "," && t != "=" && !empty && (!plain || previous != "=" && previous != "," && previous != "(") {
			return errors.New("a macro's default is supported only if it is a name, a number, [], {} or a string without a comma")
		}
	}
	return nil
}
