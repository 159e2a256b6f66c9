// Shutdown (shutdown.cc), with the intake's stages, Object::Drop and the release thread. An
// outside thread submits an instruction and then drops an object, both racing with the shutdown.
// The first step submits a second, which drops an object, whose release function submits a third.
// The outside thread's object is read by the first step, and its release function submits too. With
// CANCEL, a second call seals the intake at any moment.
//
// Properties: what is accepted runs before the threads stop; a drain refuses nothing that descends
// from work accepted while the Vm was open; each release runs once, after its object's last use;
// shutdown ends, and so does every thread. Nothing here has a deadline.
//
// A place is taken in one step, and publishing wakes the VM thread: see intake.pml.
//
// check: CANCEL=0
// large: CANCEL=1
// reject: ONE_DRAIN
// reject: DROP_IS_NOT_LATE_WORK
// reject: NO_DRAIN_AFTER_SEAL
// reject: JOBS_STOP_AT_ONCE
#include "sync.pml"

#define kOpen 0
#define kClosing 1
#define kSealed 2
#define kClosed 3
#define kOutside 0
#define kInside 1
#define kControl 2

// The messages: instructions, then releases, then Drain's question.
#define kFirst 0
#define kSecond 1
#define kThird 2
#define kFromOutsideRelease 3
#define kInsideDrop 4
#define kOutsideDrop 5
#define kQuestion 6

byte stage;
bool late_work;  // late_work_ has changed since Close read it.
chan intake = [7] of { byte };
bool published[7];
bool reader, cancelled;

chan stream = [4] of { byte };    // Unfinished instructions.
chan releases = [2] of { byte };  // Unfinished release functions that are ready.
bool release_waits;               // The outside thread's, for the first step.
byte added;                       // A bit for each unfinished message that the VM thread has taken.
byte waits;                       // The same, of those that the last question waits for.
bool answered, scheduler_stopped, stopping;
byte joined;

byte accepted, done, owed;  // Ghosts, with a bit for each message.
#define Has(set, message) ((set) >> (message) & 1)

// Intake::Reserve and Publish. Sets `posted`.
inline Send(message, sender, is_owed) {
  atomic {
    posted = stage <= sender;
    late = posted && sender == kInside && stage != kOpen;
    assert(posted || !(is_owed) || cancelled);
    if
    :: posted ->
       intake!message;
       accepted = accepted | 1 << message;
       owed = owed | (stage == kOpen || is_owed) << message
    :: else
    fi
  }
  if
  :: atomic { late -> late_work = true; late = false }  // Intake::NoteLateWork
     atomic { published[message] = true; Unpark(reader) }
  :: atomic { posted && !late -> published[message] = true; Unpark(reader) }
  :: !posted
  fi
}

inline Finish(message) {
  assert(!Has(done, message));
  done = done | 1 << message;
  added = added & ~(1 << message);
  waits = waits & ~(1 << message)
}

inline Release(drop) {
  assert(drop == kInsideDrop || !Has(accepted, kFirst) || Has(done, kFirst));
  if
  :: drop == kInsideDrop -> Send(kThird, kInside, Has(owed, kInsideDrop))
  :: else -> Send(kFromOutsideRelease, kInside, Has(owed, kOutsideDrop))
  fi
}

// Intake::Enter
inline Enter(next) {
  stage = (stage < next -> next : stage);
  Unpark(reader)
}

// Shutdown::Drain
inline Drain() {
  Send(kQuestion, kControl, true);
  atomic { answered -> answered = false }
  waits == 0
}

active proctype Outside() {
  bool posted, late;
  Send(kFirst, kOutside, false);
  // Object::Drop
  Send(kOutsideDrop, kControl, false);
  if
  :: !posted -> Release(kOutsideDrop); atomic { Finish(kOutsideDrop) }
  :: else
  fi
}

active proctype Worker() {
  byte step;
  bool posted, late;
  do
  :: stream?<step> ->
     if
     :: cancelled  // It is skipped.
     :: !cancelled && step == kFirst -> Send(kSecond, kInside, Has(owed, kFirst))
     :: !cancelled && step == kSecond ->
        // Object::Drop
        Send(kInsideDrop, kControl, Has(owed, kSecond));
        assert(posted);
#ifndef DROP_IS_NOT_LATE_WORK
        if :: stage != kOpen -> late_work = true :: else fi
#endif
     :: else
     fi;
     atomic {
       assert(!scheduler_stopped);
       stream?_;
       Finish(step);
       if  // JobQueue::Add's watcher.
       :: step == kFirst && release_waits -> release_waits = false; releases!kOutsideDrop
       :: else
       fi;
       step = 0; posted = false
     }
  :: stopping -> break  // WorkerGroup::Stop
  od;
  joined++
}

// The release thread's loop (Driver::AddLoop).
active proctype Releases() {
  byte job;
  bool posted, late, stop;
  do
  :: stop = stopping;
     if
#ifdef JOBS_STOP_AT_ONCE
     :: stop -> break
#endif
     :: releases?<job> ->  // JobQueue::RunReady
        Release(job);
        atomic { releases?_; Finish(job); job = 0; posted = false }
     :: empty(releases) ->
        if
        :: stop && len(releases) == 0 && !release_waits -> break
        :: else -> len(releases) > 0 || stopping && !stop  // ParkForAny
        fi
     fi
  od;
  joined++
}

// ThreadedDriver::RunScheduler
active proctype VmThread() {
  byte message;
  do
  :: atomic {
       if
       :: nempty(intake) -> intake?<message>
       :: empty(intake) -> message = kQuestion
       fi;
       if
       :: published[message] ->  // Scheduler::Take
          intake?_;
          published[message] = false;
          if
          :: message == kQuestion -> waits = added; answered = true  // Scheduler::Serve(WaitForAll)
          :: message < kInsideDrop -> stream!message
          :: message == kOutsideDrop && Has(added, kFirst) -> release_waits = true
          :: else -> releases!message
          fi;
          added = (added | 1 << message) & ~(1 << kQuestion);
          message = 1
       :: else -> message = 0
       fi
     }
     if
     :: message
     :: else ->
        if
        :: stage == kClosed -> if :: empty(intake) -> break :: nempty(intake) fi  // Intake::Empty
        :: else
        fi;
        Park(reader)  // ThreadedDriver::Sleep
     fi
  od;
  scheduler_stopped = true
}

active proctype Closer() {
  bool posted, late;
  Enter(kClosing);  // Shutdown::Begin
  // Shutdown::Close
  do
  :: late_work = false;
     Drain();
#ifdef ONE_DRAIN
     break
#else
     if :: late_work :: else -> break fi
#endif
  od;
  Enter(kSealed);
#ifndef NO_DRAIN_AFTER_SEAL
  Drain();
#endif
  Enter(kClosed);
  scheduler_stopped;
  stopping = true;  // Driver::Stop
  joined == 2;
  assert((accepted & ~done) == 1 << kQuestion)
}

#if CANCEL
// Shutdown::Begin
active proctype Canceller() {
  cancelled = true;
  Enter(kSealed)
}
#endif
