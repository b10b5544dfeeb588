package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// scanner reads JSON a token at a time. Unlike json.Unmarshal, it notices a
// repeated key, and stops at a limit before the memory is spent.
type scanner struct{ *json.Decoder }

func newScanner(text []byte) scanner {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return scanner{decoder}
}

// next returns the next token, which must be a T; want describes that to the user.
func next[T any](s scanner, want string) (T, error) {
	token, err := s.Token()
	value, ok := token.(T)
	switch {
	case errors.Is(err, io.EOF):
		return value, fmt.Errorf("the JSON ends where %s should be", want)
	case err == nil && !ok:
		return value, fmt.Errorf("found %.40q where %s should be", fmt.Sprint(token), want)
	}
	return value, err
}

func (s scanner) expect(want json.Delim) error {
	found, err := next[json.Delim](s, want.String())
	if err == nil && found != want {
		return fmt.Errorf("found %v where %v should be", found, want)
	}
	return err
}

func (s scanner) text() (string, error) { return next[string](s, "a string") }

// object reads an object of at most limit keys; value must consume each one's value.
func (s scanner) object(limit int, value func(key string) error) error {
	if err := s.expect('{'); err != nil {
		return err
	}
	seen := map[string]bool{}
	for s.More() {
		key, err := s.text()
		switch {
		case err != nil:
			return err
		case seen[key]:
			return fmt.Errorf("%.100q appears twice", key)
		case len(seen) == limit:
			return fmt.Errorf("more entries than the limit of %d", limit)
		}
		seen[key] = true
		if err := value(key); err != nil {
			return err
		}
	}
	return s.expect('}')
}

// naturals reads an array of at most limit whole numbers, none negative.
func naturals[T int | int64](s scanner, limit int) ([]T, error) {
	if err := s.expect('['); err != nil {
		return nil, err
	}
	values := []T{}
	for s.More() {
		if len(values) == limit {
			return nil, fmt.Errorf("more numbers than the limit of %d", limit)
		}
		number, err := next[json.Number](s, "a number")
		if err != nil {
			return nil, err
		}
		value, err := strconv.ParseInt(number.String(), 10, 64)
		if err != nil || value < 0 || int64(T(value)) != value {
			return nil, fmt.Errorf("%.40s is negative, too large or not whole", number)
		}
		values = append(values, T(value))
	}
	return values, s.expect(']')
}

// end requires that only white space is left.
func (s scanner) end() error {
	if _, err := s.Token(); !errors.Is(err, io.EOF) {
		return errors.New("there is more after the JSON object")
	}
	return nil
}
