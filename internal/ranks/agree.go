package ranks

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/octocoral-ml/octocoral/internal/backend"
)

// ErrPeer is in an error that another rank has too, and reports.
var ErrPeer = errors.New("another rank failed")

// Gather returns each rank's bytes, of any length. If all are empty, it takes one collective.
func Gather(link *backend.Link, own []byte) ([][]byte, error) {
	lengths, err := link.Gather(binary.LittleEndian.AppendUint32(nil, uint32(len(own))))
	if err != nil {
		return nil, err
	}
	length := func(rank int) int { return int(binary.LittleEndian.Uint32(lengths[4*rank:])) }
	each, longest := make([][]byte, link.Size), 0
	for rank := range each {
		longest = max(longest, length(rank))
	}
	if longest == 0 {
		return each, nil
	}
	all, err := link.Gather(append(slices.Clip(own), make([]byte, longest-len(own))...))
	for rank := range each {
		each[rank] = all[rank*longest:][:length(rank)]
	}
	return each, err
}

// What a message of Check starts with.
const canceled, failed = 'c', 'f'

// Check gives every rank an error if any has one. The lowest rank that failed
// gets its own back. Failing that, a cancellation reaches all.
func Check(link *backend.Link, own error) error {
	var message []byte
	switch {
	case errors.Is(own, context.Canceled):
		message = []byte{canceled}
	case own != nil:
		message = append([]byte{failed}, own.Error()...)
	}
	each, err := Gather(link, message)
	if err != nil && own != nil && message[0] == failed {
		return own
	}
	for rank, theirs := range each {
		switch {
		case err != nil && !errors.Is(err, context.Canceled), len(theirs) == 0:
		case theirs[0] == canceled:
			err = context.Canceled
		case rank == link.Rank:
			return own
		default:
			return fmt.Errorf("%w: rank %d: %s", ErrPeer, rank, theirs[1:])
		}
	}
	return err
}

// Agree refuses settings that differ between the ranks, and names those of the
// first rank that departs from rank 0.
func Agree(link *backend.Link, settings map[string]string) error {
	own, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	each, err := Gather(link, own)
	if err != nil {
		return err
	}
	rank := slices.IndexFunc(each, func(theirs []byte) bool { return !slices.Equal(theirs, each[0]) })
	if rank < 0 {
		return nil
	}
	var first, other map[string]string
	if err := errors.Join(json.Unmarshal(each[0], &first), json.Unmarshal(each[rank], &other)); err != nil {
		return link.Fail(fmt.Errorf("the ranks made different calls: %w", err))
	}
	err = fmt.Errorf("the ranks differ: %s: give them all the same settings and files", differences(first, other, rank))
	if link.Rank > 0 {
		return fmt.Errorf("%w: %w", ErrPeer, err)
	}
	return err
}

func differences(first, other map[string]string, rank int) string {
	const most = 4
	names := slices.AppendSeq(slices.Collect(maps.Keys(first)), maps.Keys(other))
	slices.Sort(names)
	var found []string
	for _, name := range slices.Compact(names) {
		if first[name] != other[name] {
			found = append(found, fmt.Sprintf("%s is %.200q on rank 0, but %.200q on rank %d", name, first[name], other[name], rank))
		}
	}
	if len(found) > most {
		found = append(found[:most], fmt.Sprintf("and %d more", len(found)-most))
	}
	return strings.Join(found, "; ")
}
