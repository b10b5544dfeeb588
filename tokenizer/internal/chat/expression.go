package chat

import (
	"slices"
	"strings"
)

// private starts the names of our own filters and variables.
const private = "_octocoral_"

var (
	keywords = []string{"and", "or", "not", "in", "is", "if", "else"}
	// The engine's filters and methods that are used as they are. They make little more than they are given.
	engineFilters = strings.Fields(`abs capitalize count d default dictsort float int items length lower max min
		reject rejectattr reverse safe select selectattr string sum title upper wordcount`)
	engineMethods = strings.Fields("capitalize count cycle get items keys lower title upper values")
	// The engine would hand these out as functions, past our count of the work.
	engineOnly = strings.Fields("append format insert pop replace split update")
)

// expression rewrites tokens so that every operand passes through a filter that counts its
// size, and most filters and methods are ours. A filter binds as tightly as a dot or an index.
func expression(tokens []string) string {
	var out []string
	var indexes []bool // for each open bracket, whether it is an index or a slice
	at := func(i int) string {
		if i < 0 || i >= len(tokens) {
			return ""
		}
		return tokens[i]
	}
	endsOperand := func(i int) bool {
		t := at(i)
		return t != "" && (nesting(t) < 0 || isString(t) || '0' <= t[0] && t[0] <= '9' || isName(t) && !slices.Contains(keywords, t))
	}
	for i, t := range tokens {
		previous, next := at(i-1), at(i+1)
		inIndex := len(indexes) > 0 && indexes[len(indexes)-1]
		if inIndex && (t == ":" || t == "]") && previous != "[" && previous != ":" {
			out = append(out, ")|"+private+"index")
		}
		isTest := previous == "is" || previous == "not" && at(i-2) == "is"
		switch {
		case nesting(t) > 0:
			indexes = append(indexes, t == "[" && endsOperand(i-1))
		case nesting(t) < 0 && len(indexes) > 0:
			indexes = indexes[:len(indexes)-1]
		case isTest && t == "sequence": // the engine's leaves out strings and mappings
			t = "iterable"
		case previous == "|" || previous == ".":
			out, t = out[:len(out)-1], member(previous, t, next)
		}
		out = append(out, t)
		if len(indexes) > 0 && indexes[len(indexes)-1] && (t == ":" || t == "[") && next != ":" && next != "]" {
			out = append(out, "(")
		}
		if endsOperand(i) && !isTest && !closesTest(tokens, i) {
			out = append(out, meter(tokens[i], next, at(i+2)))
		}
	}
	return strings.Join(out, " ")
}

// member returns what stands for a filter after "|", or for an attribute or a method after ".".
func member(mark, name, next string) string {
	switch {
	case !isName(name):
		return mark + name
	case mark == "|" && slices.Contains(engineFilters, name), mark == "." && next == "(" && slices.Contains(engineMethods, name):
		return mark + name
	case mark == "|":
		return "|" + private + "filter_" + name
	case next == "(":
		return "|" + private + "method_" + name
	case slices.Contains(engineOnly, name):
		return "[" + quote(name) + "]"
	}
	return mark + name
}

// closesTest reports whether tokens[i] ends the arguments of a test, which no filter may follow.
func closesTest(tokens []string, i int) bool {
	if tokens[i] != ")" {
		return false
	}
	for depth := -1; depth != 0 && i > 0; depth += nesting(tokens[i]) {
		i--
	}
	return i >= 2 && tokens[i-1] != "not" && (tokens[i-2] == "is" || i >= 3 && tokens[i-2] == "not" && tokens[i-3] == "is")
}

// meter returns the filter for an operand that ends in last, from the two tokens that follow it.
func meter(last, next, after string) string {
	switch {
	case next == "*" || next == "%" || next == "//":
		return "|" + private + "number"
	case !isName(last) && nesting(last) == 0: // a literal is counted with its block
		return ""
	case next == "(" || next == "=" || next == "." && !slices.Contains(engineMethods, after) && methods[after] == nil:
		return ""
	case next == "[" || next == "|" && after == "length" || next == "is" && (after == "defined" || after == "string"):
		return "|" + private + "peek"
	}
	return "|" + private + "use"
}
