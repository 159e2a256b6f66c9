// SchedulerMutex (order/scheduler_mutex.h). The VM thread locks it ROUNDS times, while each of
// STAND_INS others tries as often. An unlock's store may become visible after the load that follows.
//
// Properties: one thread holds it at a time. The VM thread gets it, and needs its deadline only
// after an unlock whose store was late.
//
// check: STAND_INS=2 ROUNDS=2
// reject: PARK_WITHOUT_DEADLINE
// reject: UNLOCK_WAKES_NOBODY
#include "sync.pml"

bool held, awaited, notified;
byte holders;  // Ghost.
bool missed;   // Ghost: the last unlock has looked at `awaited` before its store was visible.

inline Use() {
  atomic { holders++; assert(holders == 1); missed = false }
  holders--
}

active proctype VmThread() {
  byte round;
  bool woken;
  for (round : 1 .. ROUNDS) {
    if
    :: atomic { !held -> held = true }  // While it spins.
    :: awaited = true;
       do
       :: atomic { !held -> held = true; stalls = 0 }; break
       :: held ->
#ifdef PARK_WITHOUT_DEADLINE
          Park(notified)
#else
          ParkForNap(notified, woken, missed)
#endif
       od;
       awaited = false
    fi;
    Use();
    held = false
  }
}

active [STAND_INS] proctype StandIn() {
  byte round;
  bool wakes;
  for (round : 1 .. ROUNDS) {
    if
    :: atomic { !held -> held = true };
       Use();
       if
       :: held = false; wakes = awaited
       :: atomic { wakes = awaited; missed = !wakes }; held = false
       fi;
#ifndef UNLOCK_WAKES_NOBODY
       if
       :: wakes -> Unpark(notified)
       :: else
       fi
#endif
    :: held
    fi
  }
}
