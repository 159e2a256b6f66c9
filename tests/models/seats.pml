// How a pool's seats are called (pool_queue.cc). The VM thread publishes TASKS tasks, in any
// batches, to a pool of SEATS. Each task blocks until as many as there are seats have started. With
// OUTSIDE, the last waits for something outside the pool, whose watcher resumes it.
//
// Properties: whenever the mutex is free and a task is ready, some seat has been called or none is
// idle; so every task runs, although the others block. No seat is in the idle list twice.
//
// Each seat has a thread here, which runs it when its blocker is reached, and at most once on a
// stale hint: workers.pml checks that one comes. Tasks are alike, so only their number is kept.
//
// check: SEATS=2 TASKS=3 OUTSIDE=1
// large: SEATS=3 TASKS=4 OUTSIDE=1
// reject: STARTING_CALLS_NO_SEAT
// reject: RESUME_CALLS_NO_SEAT SEATS=2 TASKS=2 OUTSIDE=1
// reject: STALE_CLAIM_STAYS_IDLE
// reject: BLOCKER_READ_AFTER_UNLOCK
#include "sync.pml"

#define kNobody 255

bool mutex;
byte ready, started, finished;   // `ready` counts the new tasks too.
byte idle[SEATS + 1], num_idle;  // idle_
bool is_idle[SEATS] = true;
byte calls[SEATS], blocker[SEATS] = 1;  // A seat may run when `calls` has reached `blocker`.
bool in_task[SEATS];                    // Ghost.
bool may_be_stale = true;
hidden byte each, kept;

// PoolQueue::Unlock, under the mutex.
inline CallSeatIfNeeded() {
  if
  :: num_idle > 0 && ready > 0 ->
     num_idle--; called = idle[num_idle]; idle[num_idle] = 0; is_idle[called] = false
  :: else
  fi
}

inline CheckAndUnlock() {
  d_step {
    kept = 0;  // The seats that will look for a task.
    for (each : 0 .. SEATS - 1) { kept = kept + (!is_idle[each] && !in_task[each]) }
    assert(num_idle <= SEATS && (ready == 0 || num_idle == 0 || kept > 0));
    Unlock(mutex)
  }
}

// PoolQueue::Unlock, after that.
inline Send() {
  atomic { if :: called != kNobody -> calls[called]++; called = kNobody :: else fi }
}

// PoolQueue::Seat::Run, round Exchange.
active [SEATS] proctype Seat() {
  byte called = kNobody;
  atomic { idle[num_idle] = _pid; num_idle++ }
wait:
  if
  :: calls[_pid] >= blocker[_pid]
  :: atomic { may_be_stale -> may_be_stale = false }
  :: timeout -> assert(finished == TASKS); goto done
  fi;
  do
  :: Lock(mutex);
#ifndef STALE_CLAIM_STAYS_IDLE
     d_step {
       kept = 0;
       for (each : 0 .. num_idle - 1) {
         if :: idle[each] != _pid -> idle[kept] = idle[each]; kept++ :: else fi
       }
       num_idle = kept; idle[kept] = 0; is_idle[_pid] = false
     }
#endif
     if
     :: ready == 0 ->
        atomic { is_idle[_pid] = true; in_task[_pid] = false; idle[num_idle] = _pid; num_idle++ }
#ifdef BLOCKER_READ_AFTER_UNLOCK
        CheckAndUnlock();
        blocker[_pid] = calls[_pid] + 1;
#else
        blocker[_pid] = calls[_pid] + 1;
        CheckAndUnlock();
#endif
        goto wait
     :: atomic { ready > 0 -> in_task[_pid] = false; blocker[_pid] = 0 }  // Its turn is over.
        CheckAndUnlock();
        goto wait
     :: atomic {
          ready > 0 -> ready--; in_task[_pid] = true;
#ifndef STARTING_CALLS_NO_SEAT
          CallSeatIfNeeded()
#endif
        }
        CheckAndUnlock();
        Send();
        started++;
        atomic { started >= SEATS -> finished++ }
     fi
  od;
done:
  skip
}

active proctype VmThread() {
  byte called = kNobody, left = TASKS - OUTSIDE, batch;
  num_idle == SEATS;
  do
  :: left > 0 ->  // PoolQueue::Publish
     atomic {
       Lock(mutex);
       select (batch : 1 .. left);
       ready = ready + batch; left = left - batch; batch = 0;
       CallSeatIfNeeded()
     }
     CheckAndUnlock();
     Send()
  :: else -> break
  od
}

// PoolQueue::Resume
active [OUTSIDE] proctype Watcher() {
  byte called = kNobody;
  ready + started > 0;
  atomic {
    Lock(mutex); ready++;
#ifndef RESUME_CALLS_NO_SEAT
    CallSeatIfNeeded()
#endif
  }
  CheckAndUnlock();
  Send()
}
