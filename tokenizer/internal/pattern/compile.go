package pattern

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Limits on a pattern. Llama 3's has 115 bytes and about 50 instructions.
const (
	maxBytes        = 4 << 10
	maxInstructions = 512
)

// Compile reads Oniguruma's Ruby syntax: characters, classes, \s, \d and general
// categories; groups and (?i:); alternatives; greedy, lazy and possessive repetition;
// $; and looking ahead by one character. It refuses the rest by name, and with it
// groups that repeat without bound and patterns that match the empty string.
func Compile(source string) (*Pattern, error) {
	if len(source) > maxBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(source), maxBytes)
	}
	c := &compiler{rest: source, Pattern: &Pattern{code: []instruction{{operation: accept}}}}
	whole := c.alternatives()
	switch {
	case c.err != nil:
		return nil, c.err
	case c.rest != "":
		return nil, errors.New("a ) closes nothing")
	case whole.mayBeEmpty:
		return nil, errors.New("matching the empty string is not supported")
	}
	if c.start = whole.emit(0); len(c.code) > maxInstructions {
		return nil, fmt.Errorf("it needs over %d instructions", maxInstructions)
	}
	return c.Pattern, nil
}

type compiler struct {
	*Pattern
	rest    string
	anyCase bool
	err     error // the first; rest is empty after it
}

// A node is a parsed part of a pattern.
type node struct {
	emit       func(next int) (entry int) // adds instructions that go on to next
	mayBeEmpty bool
	set        *set // if the node is one character
}

func (c *compiler) refuse(what string) {
	if c.err == nil {
		c.err = fmt.Errorf("%s is not supported", what)
	}
	c.rest = ""
}

func (c *compiler) skip(prefix string) (found bool) {
	c.rest, found = strings.CutPrefix(c.rest, prefix)
	return found
}

func (c *compiler) add(in instruction) int {
	if in.operation == fork {
		in.fork = c.forks
		c.forks++
	}
	c.code = append(c.code, in)
	return len(c.code) - 1
}

func (c *compiler) test(operation operation, s *set) node {
	n := node{mayBeEmpty: operation != take}
	n.emit = func(next int) int { return c.add(instruction{operation: operation, set: s, next: next}) }
	if operation == take {
		n.set = s
	}
	return n
}

func (c *compiler) alternatives() node {
	first := c.sequence()
	if !c.skip("|") {
		return first
	}
	others := c.alternatives()
	return node{mayBeEmpty: first.mayBeEmpty || others.mayBeEmpty, emit: func(next int) int {
		return c.add(instruction{operation: fork, next: first.emit(next), other: others.emit(next)})
	}}
}

func (c *compiler) sequence() node {
	var nodes []node
	for c.rest != "" && c.rest[0] != '|' && c.rest[0] != ')' {
		nodes = append(nodes, c.repeated(c.atom()))
	}
	if len(nodes) == 1 {
		return nodes[0]
	}
	return node{mayBeEmpty: !slices.ContainsFunc(nodes, func(n node) bool { return !n.mayBeEmpty }), emit: func(next int) int {
		for _, n := range slices.Backward(nodes) {
			next = n.emit(next)
		}
		return next
	}}
}

func (c *compiler) atom() node {
	switch {
	case c.skip("(?="):
		return c.lookAhead(demand)
	case c.skip("(?!"):
		return c.lookAhead(forbid)
	case c.skip("(?i:"):
		defer func(was bool) { c.anyCase = was }(c.anyCase)
		c.anyCase = true
		return c.group()
	case c.skip("(?:"), !strings.HasPrefix(c.rest, "(?") && c.skip("("):
		return c.group()
	case c.skip("$"):
		return c.test(forbid, notNewline)
	case c.skip("."):
		return c.test(take, notNewline)
	case strings.ContainsAny(c.rest[:1], "(^*+?{"):
		c.refuse(fmt.Sprintf("what starts with %.4q", c.rest))
		return node{}
	}
	return c.test(take, c.set())
}

func (c *compiler) group() node {
	inner := c.alternatives()
	if !c.skip(")") {
		c.refuse("an unclosed (")
	}
	return inner
}

func (c *compiler) lookAhead(operation operation) node {
	inner := c.group()
	if inner.set == nil {
		c.refuse("looking ahead by other than one character")
	}
	return c.test(operation, inner.set)
}

const unbounded = -1

var interval = regexp.MustCompile(`^\{(\d{1,3})(,(\d{0,3}))?\}`)

// bounds reads a quantifier, if one follows.
func (c *compiler) bounds() (least, most int, found bool) {
	switch {
	case c.skip("?"):
		return 0, 1, true
	case c.skip("*"):
		return 0, unbounded, true
	case c.skip("+"):
		return 1, unbounded, true
	}
	parts := interval.FindStringSubmatch(c.rest)
	if parts == nil {
		return 0, 0, false
	}
	c.skip(parts[0])
	least, _ = strconv.Atoi(parts[1])
	most, err := strconv.Atoi(parts[3])
	if parts[2] == "" {
		most = least
	} else if err != nil {
		most = unbounded
	}
	// In Ruby's syntax {n,m}+ and {n}? repeat twice over, and {m,n} is possessive.
	if most == 0 || most != unbounded && most < least || strings.HasPrefix(c.rest, "+") || parts[2] == "" && strings.HasPrefix(c.rest, "?") {
		c.refuse(fmt.Sprintf("the repetition %s%.1s", parts[0], c.rest))
	}
	return least, most, true
}

func (c *compiler) repeated(body node) node {
	least, most, found := c.bounds()
	if !found {
		return body
	}
	lazy := c.skip("?")
	possessive := !lazy && c.skip("+")
	if body.mayBeEmpty {
		c.refuse("repeating what may be empty")
	} else if body.set == nil && (most == unbounded || possessive) {
		c.refuse("repeating a group possessively or without bound")
	}
	return node{mayBeEmpty: least == 0, emit: func(next int) int {
		stop := next
		if possessive { // it stops early only where it cannot go on
			stop = c.add(instruction{operation: forbid, set: body.set, next: next})
		}
		if most == unbounded {
			next = c.add(instruction{operation: fork})
			c.offer(next, body.emit(next), stop, lazy)
		}
		for count := max(most, least); count > 0 && len(c.code) <= maxInstructions; count-- {
			if next = body.emit(next); count > least {
				more := next
				next = c.add(instruction{operation: fork})
				c.offer(next, more, stop, lazy)
			}
		}
		return next
	}}
}

// offer makes a fork choose between one more repetition and stopping.
func (c *compiler) offer(fork, more, stop int, lazy bool) {
	if lazy {
		more, stop = stop, more
	}
	c.code[fork].next, c.code[fork].other = more, stop
}
