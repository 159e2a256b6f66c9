// Stream claiming (worker_group.cc, fifo_queue.cc), with two streams and two workers. The first
// stream has a tiny step and then one that blocks, until the second stream's first step has run.
// The VM thread publishes them, and stops the pool when they have finished.
//
//   WAITS    1: the second stream has another entry, which waits for the first stream to finish
//   SAMPLES  1: the tiny step may make its worker the leader
//            2: any step may, or may make it resign, and may end a batch
//   HELPS    1: the VM thread may claim a queue and run its brief steps
//            2: a caller is the leader from the start, and never comes back
//            3: a caller takes the lead from any leader at any moment, and may keep it
//   RELEASES 1: the first stream is released when it has finished, which dismisses a worker
//
// Properties: an entry runs only under the claim of a queue that is not waiting; a ready queue gets
// a thread although a step blocks; every worker exits, with `searching_workers_` exact. Only a
// guard sleeps with a deadline, and two of its naps are enough.
//
// Watch, and Advance with the choice of its watchers, are single steps: see timeline.pml. Without
// the claim a blocker is a hint that may be torn, so here a look at one may give either answer.
//
// check: WAITS=0 SAMPLES=1 HELPS=0
// check: WAITS=1 SAMPLES=0 HELPS=0
// large: WAITS=0 SAMPLES=0 HELPS=2
// large: WAITS=0 SAMPLES=0 HELPS=3
// large: WAITS=1 SAMPLES=0 HELPS=0 RELEASES=1
// large: WAITS=1 SAMPLES=0 HELPS=1
// large: WAITS=0 SAMPLES=1 HELPS=1
// large: WAITS=1 SAMPLES=1 HELPS=0
// large: WAITS=0 SAMPLES=2 HELPS=0
// reject: WATCHER_WAKES_NOBODY
// reject: NO_SEARCHER_BEFORE_STEP
// reject: GUARD_NEVER_DEPOSES
// reject: FLAG_SET_AFTER_THE_LOOK
// reject: EXIT_LEAVES_NO_SEARCHER WAITS=1 SAMPLES=0 HELPS=0 RELEASES=1
// reject: CALLER_LEAVES_NO_GUARD WAITS=0 SAMPLES=0 HELPS=3
#include "sync.pml"

#define QUEUES 2
#define LAST 1
#define kNobody 255
#define kCaller 254
#ifndef RELEASES
#define RELEASES 0
#endif

// Each queue.
mtype = { kNothing, kEmpty, kOtherStream };
mtype blocker[QUEUES] = kEmpty;
byte published[QUEUES], finished[QUEUES];
bool claimed[QUEUES] = true, watched[QUEUES] = true;  // As WorkerGroup::Add leaves them.
bool latch;
#define Reached(q) (blocker[q] == kNothing || \
                    (blocker[q] == kEmpty -> published[q] > finished[q] : finished[0] == 2))

// The pool.
byte polled, searching, guards, leader = (HELPS == 2 -> kCaller : kNobody), dismissals;
bool any_asleep, mutex;
byte asleep[QUEUES], num_asleep;
bool notified[QUEUES];
bool progressed[QUEUES];  // leader_progress_ has changed since this worker read it.
bool guarding[QUEUES];    // Worker::guarded_progress is set.
byte exited;
hidden byte each, kept;

#define Lowest(bits) (bits & 1 -> 0 : 1)
#define Follows (leader != kNobody && leader != _pid)

inline Resign() { leader = (leader == _pid -> kNobody : leader) }

// Sets `answer`.
inline AnyRunnable() {
  atomic { bits = polled; answer = false }
  do
  :: bits == 0 -> break
  :: atomic {
       bits != 0 ->
       answer = !claimed[Lowest(bits)];
       bits = (answer -> 0 : bits & (bits - 1))
     }
  od
}

// WorkerGroup::IsCovered, after the look at `searching` that gave `answer`.
inline OrGuarded() {
  if
  :: answer
  :: atomic { !answer && guards == 0 }
  :: atomic { !answer && guards > 0 }
     answer = leader != kNobody
  fi
}

inline EnsureSearcher() {
  answer = searching > 0;
  OrGuarded();
  answer = !answer && any_asleep;
  if :: answer -> AnyRunnable() :: else fi;
  if
  :: atomic { answer -> Lock(mutex); answer = searching > 0 }
     OrGuarded();
     atomic {
       if
       :: !answer && num_asleep > 0 ->
          searching++; num_asleep--; Unpark(notified[asleep[num_asleep]]); asleep[num_asleep] = 0;
          any_asleep = num_asleep > 0
       :: else
       fi;
       answer = false;
       Unlock(mutex)
     }
  :: else
  fi
}

inline MakeRunnable(q) {
  polled = polled | 1 << q;
  claimed[q] = false
}

// The rest of Timeline::Advance: the action that WorkerGroup::MakeWaiting left, if it is `due`.
inline RunWatcher(q) {
  if
  :: due ->
     due = false;
     MakeRunnable(q);
#ifndef WATCHER_WAKES_NOBODY
     EnsureSearcher()
#endif
  :: else
  fi
}

inline MakeWaiting(q) {
  answer = Reached(q);
  if
  :: !answer ->
     polled = polled & ~(1 << q);
     atomic { answer = Reached(q); watched[q] = !answer }  // Timeline::Watch
  :: else
  fi;
  if :: answer -> answer = false; MakeRunnable(q) :: else fi
}

// The workers are alike, so the first to claim a queue may as well be number 0.
bool first_has_claimed;
#define MayClaim (_pid != 1 || first_has_claimed)

// The scan in WorkerGroup::RunOne. A queue that is not claimed has its bit set, so with a
// hint that may say anything the scan comes down to one exchange, or none.
inline Claim() {
  atomic {
    if
    :: queue = kNobody
    :: MayClaim && !claimed[0] -> queue = 0
    :: MayClaim && !claimed[1] -> queue = 1
    fi;
    if
    :: queue != kNobody ->
       assert(polled >> queue & 1);
       claimed[queue] = true;
       first_has_claimed = first_has_claimed || _pid == 0
    :: else
    fi
  }
}

inline ClaimUnlessFollowing() {
  answer = Follows;
  if :: !answer -> Claim() :: else -> answer = false fi
}

#define Sampled(brief_only) \
  (!brief_only && (SAMPLES == 2 || SAMPLES == 1 && queue == 0 && finished[0] == 1))
#define Entries(q) (q == LAST -> 1 + WAITS : 2)
#define Blocks (queue != LAST && finished[queue] == 1)

// Claimable::Run, and for a worker WorkerGroup::RunAndTime.
inline Run(brief_only) {
  do
  :: published[queue] == finished[queue] -> blocker[queue] = kEmpty; break
  :: queue == LAST && finished[queue] == 1 && published[queue] == 2 && finished[0] < 2 ->
     blocker[queue] = kOtherStream; break
  :: atomic {
       else ->
       if :: brief_only && Blocks -> blocker[queue] = kNothing; break :: else fi;
       // The step, and finished.Advance.
       !Blocks || latch;
       assert(claimed[queue] && !watched[queue] && finished[queue] < published[queue]);
       latch = latch || queue == LAST;
       stalls = 0;
       finished[queue]++;
       due = queue == 0 && watched[LAST] && blocker[LAST] == kOtherStream && finished[0] == 2;
       watched[LAST] = watched[LAST] && !due
     }
     RunWatcher(LAST);
     if  // WorkerGroup::NoteStepTime: none is due, or steps have become long, or they are tiny.
     :: skip
     :: atomic { Sampled(brief_only) && leader == _pid -> leader = kNobody }
        EnsureSearcher()
     :: atomic { Sampled(brief_only) && !Follows -> leader = _pid }
        d_step { for (each : 0 .. LAST) { progressed[each] = guarding[each] }; skip }
     fi;
     if :: atomic { SAMPLES == 2 -> blocker[queue] = kNothing; break } :: skip fi
  od
}

// WorkerGroup::BeginSleep and EndSleep
inline Sleep() {
  Resign();
  follows = Follows;
  searching--;
  bits = polled;
  do
  :: bits == 0 -> break
  :: else ->
     atomic { queue = Lowest(bits); bits = bits & (bits - 1) }
     if :: follows -> answer = blocker[queue] == kEmpty :: else -> answer = true fi;
     if
     :: answer -> atomic { answer = !claimed[queue]; claimed[queue] = true }  // Claimable::TryClaim
     :: else
     fi;
     if :: answer -> MakeWaiting(queue) :: else fi;
     queue = kNobody
  od;
#ifdef FLAG_SET_AFTER_THE_LOOK
  Lock(mutex);
#else
  atomic { Lock(mutex); any_asleep = true }
#endif
  answer = searching == 0;
  if :: answer -> AnyRunnable() :: else fi;
  if
  :: atomic {
       dismissals != 0 || answer && !follows ->
       searching++; answer = false; follows = false;
       Unlock(mutex)
     }
  :: atomic {
       else ->
       guarding[_pid] = answer && guards == 0;
       guards = guards + guarding[_pid];
       asleep[num_asleep] = _pid; num_asleep++; any_asleep = true;
       answer = guarding[_pid]; follows = false;
       Unlock(mutex)
     }
     if
     :: answer -> ParkForNap(notified[_pid], answer, true); answer = false
     :: else -> Park(notified[_pid])
     fi;
     d_step {
       !mutex -> mutex = true;
       kept = 0;
       for (each : 0 .. num_asleep - 1) {
         if :: asleep[each] != _pid -> asleep[kept] = asleep[each]; kept++ :: else fi
       }
       answer = kept < num_asleep;  // Nobody woke it.
       if :: answer -> num_asleep--; asleep[num_asleep] = 0; searching++ :: else fi;
       any_asleep = num_asleep > 0;
       mutex = guarding[_pid]  // Only a guard has more to do under it.
     }
     if
     :: guarding[_pid] ->
#ifndef GUARD_NEVER_DEPOSES
        if :: answer && !progressed[_pid] -> leader = kNobody :: else fi;
#endif
        atomic { guards--; guarding[_pid] = false; progressed[_pid] = false; Unlock(mutex) }
     :: else
     fi;
     answer = false
  fi
}

// A worker's loop, round WorkerGroup::RunOne and TryExit.
active [QUEUES] proctype Worker() {
  byte queue = kNobody, bits;
  bool answer, follows, due;
  searching++;
  do
  :: dismissals > 1 -> break  // Stop has dismissed any number.
  :: dismissals == 1 ->
     atomic { !mutex; if :: dismissals != 0 -> dismissals = dismissals & ~1; break :: else fi }
  :: else ->
     ClaimUnlessFollowing();
     if
     :: queue == kNobody -> Sleep()
     :: else ->
        searching--;
        do
        :: queue == kNobody -> break
        :: else ->
#ifndef NO_SEARCHER_BEFORE_STEP
           EnsureSearcher();
#endif
           Run(false);
           atomic { claimed[queue] = false; queue = kNobody }
           ClaimUnlessFollowing()
        od;
        searching++
     fi
  od;
  if
  :: atomic { dismissals != 0 || !RELEASES -> Resign(); searching--; exited++ }  // After Stop.
  :: else ->
     Resign();
     searching--;
#ifndef EXIT_LEAVES_NO_SEARCHER
     EnsureSearcher();
#endif
     exited++
  fi
}

active proctype VmThread() {
  byte queue, bits, stream;
  bool answer, due;
  for (stream : 0 .. LAST) {
    atomic {  // Queue::Publish
      published[stream] = Entries(stream);
      due = watched[stream];
      watched[stream] = false
    }
    RunWatcher(stream)
  }
  if
  :: HELPS == 3 ->  // WorkerGroup::BeginAsCaller, RunAsCaller and EndAsCaller
     leader = kCaller;
     Claim();
     if :: queue != kNobody -> Run(true); atomic { claimed[queue] = false; queue = 0 } :: else fi;
     if :: leader = (leader == kCaller -> kNobody : leader) :: skip fi;
#ifndef CALLER_LEAVES_NO_GUARD
     EnsureSearcher()
#endif
  :: HELPS == 1 ->  // WorkerGroup::Help
     Claim();
     if
     :: queue != kNobody ->
        Run(true);
        atomic { claimed[queue] = false; queue = 0 }
        EnsureSearcher()
     :: else -> queue = 0
     fi
  :: else
  fi;
  if
  :: RELEASES ->  // WorkerGroup::DismissWorker
     finished[0] == Entries(0);
     atomic {
       !mutex;
       dismissals++;
       if :: num_asleep > 0 -> Unpark(notified[asleep[num_asleep - 1]]) :: else fi
     }
  :: else
  fi;
  for (stream : 0 .. LAST) { finished[stream] == Entries(stream) }
  // WorkerGroup::Stop
  atomic { Lock(mutex); dismissals = QUEUES }
  d_step { for (each : 0 .. num_asleep - 1) { Unpark(notified[asleep[each]]) }; Unlock(mutex) }
  exited == QUEUES;
  assert(searching == 0 && guards == 0 && num_asleep == 0)
}
