// The intake (intake.h, intake.cc) and who runs the scheduler (vm_thread.cc, stand_in.cc).
// Each of CALLERS outside threads submits SUBMITS instructions (0 or 1), waiting for room if it must,
// and then waits: it stands in for the VM thread, or else asks it. A step on a worker submits LATE,
// which overflow. The ring has RING lines, and a message takes one or is too long for it.
//
// Properties: every message is taken once, after it is written, in the order of the places; no line
// is reused before it is popped; only the VM thread takes what needs it; a sender runs no brief
// step; a caller that has caught up has missed no earlier message; every caller returns; the VM
// thread never sleeps with a message left. Only three things may be left to a deadline: brief and
// patient messages during a nap, an overflow that a full batch left behind before a nap, and a
// message that was unpublished when the VM thread went to sleep.
//
// Left out: the stage (see shutdown.pml), the in-flight count, polled drops and the wrap of
// positions.
//
// check: CALLERS=1 SUBMITS=0 LATE=1 RING=1
// check: CALLERS=1 SUBMITS=1 LATE=0 RING=1
// large: CALLERS=2 SUBMITS=0 LATE=0 RING=1
// large: CALLERS=1 SUBMITS=1 LATE=1 RING=1
// large: CALLERS=1 SUBMITS=0 LATE=2 RING=2
// reject: PEEK_READS_OVERFLOW_FIRST
// reject: OVERFLOW_DOES_NOT_WAKE
// reject: CATCH_UP_IGNORES_OVERFLOW
// reject: SENDER_CLEARS_THE_FLAG CALLERS=1 SUBMITS=1 LATE=0 RING=1
// reject: BUSY_CLAIM_WAKES_NOBODY CALLERS=1 SUBMITS=1 LATE=0 RING=1
#include "sync.pml"

#define MESSAGES ((SUBMITS + 1) * CALLERS + LATE)
#define kNone 255

// tail_ is position | napping | asleep.
#define kAsleep 1
#define kNapping 2
#define PositionOf(word) ((word) >> 2)
#define kResting (kAsleep | kNapping)
#ifdef SENDER_CLEARS_THE_FLAG
#define Advanced(word, lines) (((word) + 4 * (lines)) & ~kAsleep)
#else
#define Advanced(word, lines) ((word) + 4 * (lines))
#endif
byte tail;
byte position_end = RING;
bool overflowing;
byte head, freed;
bool popped;                        // Since the last FreePopped.
bool batch_passed[CALLERS] = true;  // freed_ has advanced since this caller read it.
bool mutex, claim, reader;          // `claim` is scheduler_mutex_.
bool unhelped;        // The VM thread has read stand_ins_, which has not changed since.
bool short_waits = true;  // Enough for a nap.

// A message is known by its place in the order. A patient one is a drop, or an instruction of the
// patient stream.
mtype = { kBrief, kPatient, kNotBrief, kNeedsVmThread, kQuestion };
mtype kind[MESSAGES];  // 0 until it is written.
byte stamp[RING], line[RING];
chan overflow = [MESSAGES] of { byte, byte };  // Position, message.
bool overflow_stamp[MESSAGES];
byte reserved, taken;  // Ghosts.
byte urgent;           // Ghost: how many messages that are not yet taken may not wait for a nap.

inline TakePlace(lines) {
  assert(PositionOf(word) + lines <= head + RING);
  tail = Advanced(word, lines);
  message = reserved;
  reserved++
}

// Leaves `message` at kNone if there is no room.
inline Reserve(outside, too_long) {
  // Intake::TryReserve
  word = tail;
  do
  :: !too_long && PositionOf(word) < position_end ->
     atomic {
       if
       :: tail == word -> TakePlace(1); break
       :: else -> word = tail
       fi
     }
  :: else ->
     // Intake::ReserveSlowly
     atomic { Lock(mutex); position_end = freed + RING }  // RefreshEnds
     word = tail;
     do
     :: atomic {
          fits = !too_long && PositionOf(word) < position_end;
          if
          :: outside && !fits -> break
          :: else -> overflowing = overflowing || !fits
          fi
        }
        atomic {
          if
          :: tail == word -> TakePlace(fits); break
          :: else -> word = tail
          fi
        }
     od;
     atomic {
       if
       :: message != kNone && !fits -> overflow!PositionOf(word), message; spilled = true
       :: else
       fi;
       fits = false;
       Unlock(mutex)
     }
     break
  od
}

// Intake::Wake
inline Wake() {
  if :: tail & kResting -> tail = tail & ~kResting :: else fi;
  Unpark(reader)
}

#define IsUrgent(what) (what != kBrief && what != kPatient)

// Leaves in `word` what PublishToSleeper then does: nothing, kWakes or kTakesIn.
#define kWakes 1
#define kTakesIn 2
inline Stamp(is_question) {
  atomic {
    // Draft::WriteTo, which nobody can see before the stamp.
    if
    :: is_question -> what = kQuestion
    :: !is_question -> what = kBrief
    :: !is_question -> what = kPatient
    :: !is_question -> what = kNotBrief
    :: !is_question -> what = kNeedsVmThread
    fi;
    kind[message] = what;
    urgent = urgent + IsUrgent(what);
    // Intake::Stamp
    if
    :: spilled ->
       overflow_stamp[message] = true;
#ifdef OVERFLOW_DOES_NOT_WAKE
       word = 0
#else
       word = kAsleep
#endif
    :: else ->
       assert(stamp[PositionOf(word) % RING] == 0);
       line[PositionOf(word) % RING] = message;
       stamp[PositionOf(word) % RING] = PositionOf(word) + 1
    fi;
    word = word & kResting;
    if
    :: word == 0 || word == kNapping && !spilled && !IsUrgent(what) -> word = 0
    :: else -> word = (!spilled && (what == kPatient || what == kNotBrief) -> kTakesIn : kWakes)
    fi;
    spilled = false; what = 0
  }
}

// Intake::Peek. Leaves `next` at kNone if nothing can be taken.
inline Peek() {
#ifdef PEEK_READS_OVERFLOW_FIRST
  from_overflow = overflowing;
  next = (stamp[head % RING] == head + 1 -> line[head % RING] : kNone);
#else
  next = (stamp[head % RING] == head + 1 -> line[head % RING] : kNone);
  from_overflow = overflowing;
#endif
  if
  :: from_overflow ->
     atomic {  // Intake::FirstOverflow
       !mutex;
       overflowing = len(overflow) != 0;
       from_overflow = overflow?[eval(head), _];
       if :: from_overflow -> overflow?<_, next> :: else fi
     }
     next = (from_overflow && !overflow_stamp[next] -> kNone : next)  // Overflow::Published
  :: else
  fi
}

// Scheduler::Take. On the VM thread any message may be the one that fills the batch.
inline Take(for_caller, runs_user_code) {
  do
  :: Peek();
     atomic {
       if
       :: next == kNone || for_caller && (head >= word || kind[next] == kNeedsVmThread ||
                                          !runs_user_code && kind[next] == kBrief) ->
          next = 0; from_overflow = false;
          break
       :: else
       fi;
       !from_overflow || !mutex;
       assert(next == taken && kind[next] != 0);
       taken++;  // This answers a question.
       stalls = 0;
       urgent = urgent - IsUrgent(kind[next]);
       short_waits = short_waits || kind[next] == kQuestion;
       kind[next] = 0;
       if  // Intake::Pop
       :: from_overflow -> overflow?_, _; overflow_stamp[next] = false
       :: else -> stamp[head % RING] = 0; line[head % RING] = 0; head++  // Zeroed to save states.
       fi;
       popped = true; next = 0; from_overflow = false;
       if :: !for_caller -> break :: skip fi
     }
  od;
  if  // Intake::FreePopped
  :: atomic { popped -> popped = false; freed = head }
     d_step { for (next : 0 .. CALLERS - 1) { batch_passed[next] = true }; next = 0 }
  :: else
  fi
}

inline HasRoom() {
  atomic { Lock(mutex); position_end = freed + RING }
  atomic { served = PositionOf(tail) < position_end; Unlock(mutex) }
}

// Driver::StandIn, round Scheduler::CatchUp. Sets `served` if it has caught up.
inline StandIn(runs_user_code) {
  if
  :: atomic { !claim -> claim = true }
     atomic { word = PositionOf(tail); earlier = reserved }
#ifdef CATCH_UP_IGNORES_OVERFLOW
     served = true;
#else
     served = !overflowing;
#endif
     if :: served -> Take(true, runs_user_code) :: else fi;
     atomic {
       served = served && head >= word;
       assert(!served || taken >= earlier);
       unhelped = unhelped && !served; word = 0; earlier = 0;
       Unlock(claim)
     }
     if :: !served -> Wake() :: else fi
  :: claim ->
#ifdef BUSY_CLAIM_WAKES_NOBODY
     served = !runs_user_code
#else
     word = 0
#endif
  fi
}

active [CALLERS] proctype Caller() {
  byte word, message = kNone, next, earlier;
  bool fits, spilled, from_overflow, served;
  mtype what;
  do  // Admission::Admit
  :: !SUBMITS -> break
  :: SUBMITS ->
     Reserve(true, false);
     if
     :: message != kNone ->
        Stamp(false);
        // Intake::PublishToSleeper, and Driver::TakeInForSender.
        if :: word == kTakesIn -> StandIn(false); word = !served :: else fi;
        if :: word != 0 -> Wake() :: else fi;
        atomic { message = kNone; word = 0; served = false }
        break
     :: else -> word = 0
     fi;
     // Admission::SpinForRoom
     if :: StandIn(true); served = false :: skip fi;
     if :: tail & kNapping -> Wake() :: else fi;
     do
     :: batch_passed[_pid] = false;
        HasRoom();
        if :: served -> served = false; break :: else -> batch_passed[_pid] fi
     od
  od;
  // A wait, which stands in if it may. There may be none, or it would hide a lost wake-up.
  if :: StandIn(true) :: skip :: SUBMITS -> served = true fi;
  if
  :: served -> short_waits = true
  :: else ->  // Ask
     Reserve(false, false);
     Stamp(true);
     if :: word != 0 -> Wake() :: else fi;
     taken > message  // Blocker::AwaitGiven
  fi
}

active proctype StepOnWorker() {
  byte word, message, left = LATE;
  bool fits, spilled, is_long;
  mtype what;
  do
  :: left > 0 ->
     left--; message = kNone;
     if :: is_long = true :: is_long = false fi;
     Reserve(false, is_long);
     is_long = false;
     Stamp(false);
     if :: word != 0 -> Wake() :: else fi;  // Only an outside thread takes its message in.
     atomic { message = 0; word = 0 }
  :: else -> break
  od
}

// ThreadedDriver::RunScheduler
active proctype VmThread() {
  byte word, next;
  bool from_overflow, flagged, woken, left_behind;
  Lock(claim);
poll:
  Take(false, true);
  if
  :: short_waits ->
     // ThreadedDriver::YieldToCaller, Intake::BeginRest
     atomic { unhelped = true; next = head; left_behind = len(overflow) != 0; Unlock(claim) }
     word = tail;
     atomic {
       flagged = PositionOf(word) == next && tail == word;
       tail = (flagged -> tail | kNapping : tail);
       word = 0; next = 0
     }
     if
     :: flagged ->
        do
        :: ParkForNap(reader, woken, urgent == 0 || left_behind);
           if :: !woken && !unhelped -> unhelped = true :: else -> break fi
        od;
        // Intake::EndRest
        atomic { tail = tail & ~kResting; flagged = false; woken = false; unhelped = false }
        atomic { Lock(claim); short_waits = false; left_behind = false }
        goto poll
     :: else -> atomic { Lock(claim); unhelped = false; left_behind = false }
     fi
  :: skip  // Too few short waits, or a queue is busy.
  fi;
  // ThreadedDriver::AwaitWork, of which only the last look matters.
  Unlock(claim);
  Lock(claim);
  Peek();
  from_overflow = false;
  if :: next != kNone -> next = 0; goto poll :: else -> next = 0 fi;
  // ThreadedDriver::Sleep
  word = tail;
  atomic {
    flagged = PositionOf(word) == head && tail == word;
    tail = (flagged -> tail | kAsleep : tail);
    word = 0
  }
  if
  :: flagged ->
     atomic { Unlock(claim); flagged = false }
     if
     :: Park(reader)
     :: timeout -> assert(taken == reserved); goto idle
     fi
  :: else ->
     Peek();
     from_overflow = false;
     if :: next != kNone -> next = 0; goto poll :: else -> next = 0 fi;
     Unlock(claim);
     ParkForNap(reader, woken, true)
  fi;
  atomic { tail = tail & ~kResting; woken = false }  // Intake::EndRest
  Lock(claim);
  goto poll;
idle:
  skip
}
