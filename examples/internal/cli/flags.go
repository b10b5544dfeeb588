package cli

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"

	"github.com/alecthomas/kong"
)

var (
	leadingZeros = regexp.MustCompile(`^([+-]?)[0_]+([0-9])`)
	flagLike     = regexp.MustCompile(`^(-h|--[a-zA-Z][\w-]*(=.*)?)$`)
)

// StrictValues has a parser read 010 as ten, where Go's syntax makes it eight, and
// refuse to take the next flag for a value that was left out.
func StrictValues() []kong.Option {
	defaults := kong.NewRegistry().RegisterDefaults()
	checked := func(ctx *kong.DecodeContext, target reflect.Value) error {
		token := ctx.Scan.Pop()
		text, _ := token.Value.(string)
		switch {
		case token.IsEOL():
			return errors.New("it has no value")
		case token.Type == kong.UntypedToken && flagLike.MatchString(text):
			return fmt.Errorf("it has no value, as %q looks like a flag; if that is the value, write --%s=%[1]s", text, ctx.Value.Name)
		case target.Kind() != reflect.String:
			token.Value = leadingZeros.ReplaceAllString(text, "$1$2")
		}
		ctx.Scan.PushToken(token)
		return defaults.ForType(target.Type()).Decode(ctx, target)
	}
	var options []kong.Option
	for _, kind := range []reflect.Kind{reflect.String, reflect.Int, reflect.Uint64} {
		options = append(options, kong.KindMapper(kind, kong.MapperFunc(checked)))
	}
	return options
}
