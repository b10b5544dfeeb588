package nn

import "strings"

// nearestName returns the one of names that was likeliest meant by name: the same
// but for a prefix such as "model.", or else the fewest edits away, if those are few.
func nearestName(name string, names []string) (nearest string, ok bool) {
	fewest := max(len(name)/4, 2) + 1
	for _, other := range names {
		if strings.HasSuffix(other, "."+name) || strings.HasSuffix(name, "."+other) {
			return other, true
		}
		if max(len(other)-len(name), len(name)-len(other)) >= fewest {
			continue
		}
		if edits := editDistance(strings.ToLower(name), strings.ToLower(other)); edits < fewest {
			nearest, fewest, ok = other, edits, true
		}
	}
	return nearest, ok
}

// editDistance counts the bytes to insert, delete or replace that turn a into b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1) // from a[:i] to each prefix of b
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
