// How a pool's seats take tasks in batches (run/pool/batch.h, pool_queue.cc). SEATS share TASKS
// ready tasks, in batches of any size. Any one task blocks until all the others have been removed
// from the graph, which is when their successors would become ready.
//
// Properties: each task runs once, and is removed once, after it has run. No batch is open while a
// seat is idle; so all finish, although one blocks.
//
// An idle seat is called whenever a task is ready: seats.pml checks that.
//
// check: SEATS=2 TASKS=4
// large: SEATS=3 TASKS=5
// reject: NEXT_IS_NOT_ATOMIC
// reject: IDLE_SEAT_LEAVES_BATCHES_OPEN
// reject: BATCH_BESIDE_AN_IDLE_SEAT
// reject: CLOSE_REMOVES_THE_CURRENT_TASK
#include "sync.pml"

#define kNone 255
#define kReady 0
#define kTaken 1
#define kRunning 2
#define kFinished 3
#define kRemoved 4
#define Item(seat, i) items[(seat) * TASKS + (i)]

bool mutex;
byte state[TASKS], num_ready = TASKS, num_removed, num_idle = SEATS;
byte blocking = kNone;
bool open[SEATS];  // with_batch_
byte cursor[SEATS], size[SEATS], items[SEATS * TASKS];
hidden byte i, s;

inline Remove(t) {
  assert(state[t] == kFinished);
  state[t] = kRemoved; num_removed++
}

// TaskBatch::Add, after TaskGraph::Take. For a d_step.
inline Take() {
  i = 0;
  do :: state[i] != kReady -> i++ :: else -> break od;
  state[i] = kTaken; num_ready--;
  Item(_pid, size[_pid]) = i; size[_pid]++
}

// PoolQueue::CloseBatch. For a d_step: only the exchange of the cursor can race.
inline CloseBatch(seat) {
  if
  :: open[seat] ->
     for (i : 0 .. size[seat] - 1) {
       if
#ifdef CLOSE_REMOVES_THE_CURRENT_TASK
       :: i == cursor[seat] -> Remove(Item(seat, i))
#endif
       :: i < cursor[seat] -> Remove(Item(seat, i))
       :: i > cursor[seat] ->
          assert(state[Item(seat, i)] == kTaken);
          state[Item(seat, i)] = kReady; num_ready++
       :: else
       fi
     }
     open[seat] = false; cursor[seat] = kNone
  :: else
  fi
}

inline CloseAllBatches() { d_step { for (s : 0 .. SEATS - 1) { CloseBatch(s) }; s = 0 } }

// PoolQueue::Seat::Run
active [SEATS] proctype Seat() {
  byte task = kNone, current;
idle:
  if
  :: atomic { !mutex && num_ready > 0 -> num_idle-- }
  :: timeout -> assert(num_removed == TASKS); goto done
  fi;
exchange:
  Lock(mutex);
  d_step {
    CloseBatch(_pid);
    if :: task != kNone -> Remove(task); task = kNone :: else fi
  }
  if
  :: CloseAllBatches()  // They look stuck, or an urgent task has come.
#ifdef IDLE_SEAT_LEAVES_BATCHES_OPEN
  :: skip
#else
  :: num_ready > 0
#endif
  fi;
  if
  :: atomic { num_ready == 0 -> num_idle++; Unlock(mutex) }; goto idle
  :: else
  fi;
  d_step { size[_pid] = 0; cursor[_pid] = 0; current = 0; Take(); task = Item(_pid, 0) }
  do  // PoolQueue::FillBatch
#ifdef BATCH_BESIDE_AN_IDLE_SEAT
  :: d_step { num_ready > 0 -> Take(); open[_pid] = true }
#else
  :: d_step { num_ready > 0 && num_idle == 0 -> Take(); open[_pid] = true }
#endif
  :: break
  od;
  Unlock(mutex);
start:
  atomic { assert(state[task] == kTaken); state[task] = kRunning }
  if
  :: atomic { blocking == kNone -> blocking = task }; num_removed == TASKS - 1
  :: skip
  fi;
  state[task] = kFinished;
  if  // TaskBatch::Next
#ifdef NEXT_IS_NOT_ATOMIC
  :: current + 1 < size[_pid] && cursor[_pid] == current -> cursor[_pid]++
#else
  :: atomic { current + 1 < size[_pid] && cursor[_pid] == current -> cursor[_pid]++ }
#endif
  :: else -> goto exchange
  fi;
  current++;
  task = Item(_pid, current);
  goto start;
done:
  skip
}
