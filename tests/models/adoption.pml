// A step that runs straight from the intake (inline_worker.h, Scheduler::TakeOnWorker and AdoptStep).
// A worker runs STEPS steps, and lets go of the scheduler during each. Meanwhile OTHERS threads take
// the scheduler, and each then takes in an instruction that conflicts with those steps.
//
// Properties: such an instruction never runs beside a step; a hold is closed only after its step has
// returned, and exactly once; and nobody waits for ever.
//
// Left out: who offers to stand in, and when. That only decides who takes the scheduler's mutex.
//
// check: STEPS=2 OTHERS=2
// reject: NOBODY_ADOPTS
// reject: FIRST_TO_COME_CLOSES
// reject: WORKER_TRUSTS_THE_LOCK

bit locked;
bit unrecorded;
byte current;  // The last step that was started. Each has an InlineWorker of its own here.
bit running[STEPS], one_has_come[STEPS], open[STEPS];

// InlineWorker::Meet, and what its caller does with the result.
inline meet(step) {
  atomic { second = one_has_come[step]; one_has_come[step] = 1 }
#ifdef FIRST_TO_COME_CLOSES
  second = open[step];
#endif
  if
  :: second -> atomic { assert(open[step] && !running[step]); open[step] = 0 }
  :: else
  fi
}

// Scheduler::BeginBatch.
inline adopt() {
  if
#ifndef NOBODY_ADOPTS
  :: unrecorded -> unrecorded = 0; open[current] = 1; meet(current)
  :: else
#else
  :: skip
#endif
  fi
}

active proctype worker() {
  byte step;
  bit second, got;
  do
  :: step == STEPS -> break
  :: else ->
    atomic { !locked -> locked = 1 }
    adopt();
    current = step;
    running[step] = 1;
    unrecorded = 1;
    locked = 0;
    running[step] = 0;
    atomic { got = !locked; locked = 1 }
    if
#ifdef WORKER_TRUSTS_THE_LOCK
    :: got -> unrecorded = 0; locked = 0
#else
    :: got && unrecorded -> unrecorded = 0; locked = 0
#endif
    :: else ->
      if
      :: got -> locked = 0
      :: else
      fi;
      meet(step)
    fi;
    step++
  od
}

active [OTHERS] proctype other() {
  byte step;
  bit second;
  atomic { !locked -> locked = 1 }
  adopt();
  step = current;
  if
  :: !open[step] -> assert(!running[step]); locked = 0  // It may run inline.
  :: else -> locked = 0; !open[step]; assert(!running[step])
  fi
}
