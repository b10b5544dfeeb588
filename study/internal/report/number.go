package report

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// Number is a figure that may be missing, as NaN. JSON has no NaN, so there it is null.
type Number float64

// Missing returns the Number that stands for no figure.
func Missing() Number { return Number(math.NaN()) }

// NumberOf returns what JSON would give back of a value, so that a report is the same from memory as from files.
func NumberOf(value float64) Number {
	if !Number(value).known() {
		return Missing()
	}
	return Number(value)
}

func (n Number) known() bool { return !math.IsNaN(float64(n)) && !math.IsInf(float64(n), 0) }

// MarshalJSON writes every digit that is needed to read the same number back.
func (n Number) MarshalJSON() ([]byte, error) {
	if !n.known() {
		return []byte("null"), nil
	}
	return json.Marshal(float64(n))
}

// UnmarshalJSON reads null as NaN.
func (n *Number) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		*n = Missing()
		return nil
	}
	value, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		return fmt.Errorf("%.40s is neither a number nor null", text)
	}
	*n = Number(value)
	return nil
}

func (n Number) text(format string) string {
	if !n.known() {
		return "-"
	}
	return fmt.Sprintf(format, float64(n))
}

// Median is missing if there are no values.
func Median(values []float64) Number {
	if len(values) == 0 {
		return Missing()
	}
	sorted := slices.Sorted(slices.Values(values))
	return Number(sorted[(len(sorted)-1)/2]+sorted[len(sorted)/2]) / 2
}
