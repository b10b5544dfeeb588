package expr

import (
	"fmt"
	"strings"
)

// CUDA returns, on one line, the body of a function of an array x of inputs.
func (steps Steps) CUDA() string {
	var body strings.Builder
	for i, s := range steps {
		text := operations[s.Op].cuda
		switch {
		case s.Op == Input:
			text = fmt.Sprintf("x[%d]", s.Index)
		case s.Op == Const:
			text = fmt.Sprintf("__uint_as_float(%#xu)", s.bits)
		case s.Approximate:
			text = operations[s.Op].approximate
		}
		for at, name := range []string{"$a", "$b", "$c"} {
			text = strings.ReplaceAll(text, name, fmt.Sprint("v", s.Args[at]))
		}
		fmt.Fprintf(&body, "const float v%d=%s;", i, text)
	}
	return fmt.Sprintf("%sreturn v%d;", &body, len(steps)-1)
}
