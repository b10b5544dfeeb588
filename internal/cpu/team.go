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

// team is the goroutines of one run. Each takes the next task whose step has begun,
// so one that starts late or is asleep holds up no other.
type team struct {
	steps []step
	next  atomic.Int64 // the first task that nobody has taken
	_     [cacheLine]byte
	done  atomic.Int64 // how many tasks have finished
	_     [cacheLine]byte

	sleepers atomic.Int32
	mutex    sync.Mutex
	stepDone sync.Cond
	failure  atomic.Pointer[error]
}

// runSteps works on the calling goroutine and on one more for each further worker,
// all of which end before it returns.
func runSteps(steps []step, workers []worker) error {
	t := &team{steps: steps}
	t.stepDone.L = &t.mutex
	var others sync.WaitGroup
	for _, w := range workers[1:] {
		others.Go(func() { t.work(w) })
	}
	t.work(workers[0])
	others.Wait()
	if err := t.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (t *team) work(w worker) {
	for _, s := range t.steps {
		t.await(s.first)
		for task := t.next.Load(); task < s.end; task = t.next.Load() {
			if !t.next.CompareAndSwap(task, task+1) {
				continue
			}
			if t.failure.Load() == nil {
				t.perform(s, w, int(task-s.first))
			}
			if t.done.Add(1) == s.end && t.sleepers.Load() > 0 {
				t.mutex.Lock()
				t.stepDone.Broadcast()
				t.mutex.Unlock()
			}
		}
	}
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
