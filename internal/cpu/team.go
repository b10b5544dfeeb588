package cpu

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// patience is how long a thread spins for a step to end before it sleeps. Most tasks
// are shorter, and waking a thread costs as much as a small kernel.
const patience = 300 * time.Microsecond

// team is the goroutines of one run. Each has an equal run of every step's tasks, so that it
// finds in its own cache the rows that it had in the step before. It then takes what is left of
// the others' runs, so one that starts late or is asleep holds up no other.
type team struct {
	steps []step
	next  []cursor // for each goroutine's run
	_     [cacheLine]byte
	done  atomic.Int64 // how many tasks have finished
	_     [cacheLine]byte

	sleepers atomic.Int32
	mutex    sync.Mutex
	stepDone sync.Cond
	failure  atomic.Pointer[error]
}

// cursor is beyond every task of a run that somebody has taken.
type cursor struct {
	atomic.Int64
	_ [cacheLine - 8]byte
}

// runSteps works on the calling goroutine and on one more for each further worker,
// all of which end before it returns.
func runSteps(steps []step, workers []worker) error {
	t := &team{steps: steps, next: make([]cursor, len(workers))}
	t.stepDone.L = &t.mutex
	var others sync.WaitGroup
	for i, w := range workers[1:] {
		others.Go(func() { t.work(w, i+1) })
	}
	t.work(workers[0], 0)
	others.Wait()
	if err := t.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (t *team) work(w worker, own int) {
	for _, s := range t.steps {
		t.await(s.first)
		var count int64
		for i := range t.next {
			count += t.take(s, w, (own+i)%len(t.next))
		}
		if count > 0 && t.done.Add(count) == s.end && t.sleepers.Load() > 0 {
			t.mutex.Lock()
			t.stepDone.Broadcast()
			t.mutex.Unlock()
		}
	}
}

// take does the tasks of one run that nobody else does, and returns how many those were.
func (t *team) take(s step, w worker, run int) (count int64) {
	runs := int64(len(t.next))
	start := func(run int) int64 { return s.first + ((s.end-s.first)*int64(run)+runs-1)/runs }
	for first, end, next := start(run), start(run+1), &t.next[run]; first < end; {
		seen := next.Load()
		task := max(seen, first)
		if task >= end {
			break
		} else if !next.CompareAndSwap(seen, task+1) {
			continue
		}
		if count++; t.failure.Load() == nil {
			t.perform(s, w, int(task-s.first))
		}
	}
	return count
}

// perform turns a panic, such as that of a token outside its table, into the run's
// error: on another goroutine, no caller could recover from it.
func (t *team) perform(s step, w worker, i int) {
	defer func() {
		if cause := recover(); cause != nil {
			err := fmt.Errorf("cpu: a kernel's tensors do not fit its description: %v", cause)
			t.failure.CompareAndSwap(nil, &err)
		}
	}()
	s.task(w, i)
}

// await returns once that many tasks are done.
func (t *team) await(tasks int64) {
	const spinsPerLook = 1 << 14
	var since time.Time
	for spins := 1; t.done.Load() < tasks; spins++ {
		switch {
		case spins%spinsPerLook != 0:
		case since.IsZero():
			since = time.Now()
		case time.Since(since) < patience:
			runtime.Gosched()
		default:
			t.sleep(tasks)
		}
	}
}

func (t *team) sleep(tasks int64) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.sleepers.Add(1)
	defer t.sleepers.Add(-1)
	for t.done.Load() < tasks {
		t.stepDone.Wait()
	}
}
