package bpe

import (
	"slices"
	"unicode/utf8"
)

// shortWord is the most tokens for which a scan finds the best pair sooner than a heap.
const shortWord = 64

// Append appends a word's tokens. A byte that is not UTF-8 merges with nothing.
func (m *Model) Append(ids []int32, word string) []int32 {
	start := 0
	if !utf8.ValidString(word) {
		for at := range word {
			if r, size := utf8.DecodeRuneInString(word[at:]); r == utf8.RuneError && size == 1 {
				ids, start = m.merge(m.merge(ids, word[start:at]), word[at:at+1]), at+1
			}
		}
	}
	return m.merge(ids, word[start:])
}

// merge joins the pair of lowest rank, the leftmost of equals, until no pair has a rank.
func (m *Model) merge(ids []int32, word string) []int32 {
	if id, ok := m.Whole[word]; ok && word != "" {
		return append(ids, id)
	}
	start := len(ids)
	ids = slices.Grow(ids, len(word))
	for i := range len(word) {
		if id := m.Bytes[word[i]]; id != None {
			ids = append(ids, id)
		} else if m.Unknown != None && (!m.FuseUnknown || i == 0 || m.Bytes[word[i-1]] != None) {
			ids = append(ids, m.Unknown)
		}
	}
	switch tokens := ids[start:]; {
	case len(tokens) < 2 || len(m.Merges) == 0:
		return ids
	case len(tokens) <= shortWord:
		return ids[:start+m.mergeShort(tokens)]
	default:
		return ids[:start+m.mergeLong(tokens)]
	}
}

// mergeShort merges in place in O(n²), and returns how many tokens are left.
func (m *Model) mergeShort(ids []int32) int {
	var rules [shortWord]rule // rules[i] is for ids[i] and ids[i+1]
	n := len(ids)
	for i := range n - 1 {
		rules[i] = m.rule(ids[i], ids[i+1])
	}
	for n > 1 {
		best, rank := 0, int32(noRank)
		for i, r := range rules[:n-1] {
			if r.rank < rank {
				best, rank = i, r.rank
			}
		}
		if rank == noRank {
			break
		}
		ids[best] = rules[best].result
		n--
		for i := best + 1; i < n; i++ {
			ids[i], rules[i] = ids[i+1], rules[i+1]
		}
		if best > 0 {
			rules[best-1] = m.rule(ids[best-1], ids[best])
		}
		if best < n-1 {
			rules[best] = m.rule(ids[best], ids[best+1])
		}
	}
	return n
}

// mergeLong is mergeShort in O(n log n), for n below 2³². Tokens are a linked list, and pairs
// wait in a heap, where one that a merge has broken up stays until its turn.
func (m *Model) mergeLong(ids []int32) int {
	n := uint32(len(ids))
	next, previous := make([]uint32, n+1), make([]uint32, n+1)
	waiting := make(heap, 0, n)
	offer := func(left, right uint32) {
		if r := m.rule(ids[left], ids[right]); r.rank != noRank {
			waiting.push(uint64(r.rank)<<32 | uint64(left))
		}
	}
	for i := range n {
		next[i], previous[i+1] = i+1, i
		if i > 0 {
			offer(i-1, i)
		}
	}
	for len(waiting) > 0 {
		top := waiting.pop()
		merge, left := m.Merges[top>>32], uint32(top)
		right := next[left]
		if ids[left] != merge.Left || right == n || ids[right] != merge.Right {
			continue
		}
		ids[left], ids[right] = merge.Result, None
		next[left], previous[next[right]] = next[right], left
		if left > 0 {
			offer(previous[left], left)
		}
		if next[left] < n {
			offer(left, next[left])
		}
	}
	return len(slices.DeleteFunc(ids, func(id int32) bool { return id == None }))
}

// heap is a binary min-heap. container/heap would allocate for each element.
type heap []uint64

func (h *heap) push(x uint64) {
	*h = append(*h, x)
	i := len(*h) - 1
	for ; i > 0 && (*h)[(i-1)/2] > x; i = (i - 1) / 2 {
		(*h)[i] = (*h)[(i-1)/2]
	}
	(*h)[i] = x
}

func (h *heap) pop() uint64 {
	all, n := *h, len(*h)-1
	top, last, i := all[0], all[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && all[child+1] < all[child] {
			child++
		}
		if all[child] >= last {
			break
		}
		all[i], i = all[child], child
	}
	all[i], *h = last, all[:n]
	return top
}
