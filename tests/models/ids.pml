// The ring of unused ids and the counts of owners (object_table.cc). Each of MAKERS threads makes
// and drops ROUNDS objects, whose slots are then recycled. With LEASES, another thread calls
// AddOwnerIfLive with any id that has been handed out, however stale. The ring has RING places.
//
// Properties: no id is handed out twice, and no slot has two objects at once; an owner is added
// only to the object that was asked for, and only while it has another; each object is dropped
// once.
//
// Left out: pages, a full table, and the wrap of stamps.
//
// check: MAKERS=2 ROUNDS=1 LEASES=1 RING=1
// large: MAKERS=2 ROUNDS=2 LEASES=1 RING=2
// large: MAKERS=3 ROUNDS=1 LEASES=1 RING=2
// reject: READS_AFTER_TAKING
// reject: FILLED_BEFORE_THE_IDS
// reject: FILL_IGNORES_TAKEN MAKERS=2 ROUNDS=2 LEASES=0 RING=1
// reject: OWNERS_WITHOUT_STAMP
// reject: REVIVES_THE_DROPPED
#include "sync.pml"

#define OBJECTS (MAKERS * ROUNDS)
#define SLOTS (OBJECTS + RING)
#define STAMPS (2 * OBJECTS + RING + 1)

// An id is a stamp, from 1, and a slot. `owners` has the stamp too, above the count.
#define StampOf(id) ((id) >> 3)
#define SlotOf(id) ((id) & 7)
#define NoOwners(id) (StampOf(id) << 3)
byte ring[RING], taken, filled;
byte ids[SLOTS], owners[SLOTS];
bool mutex;
byte unused[SLOTS], num_unused, used_slots, last_stamp;  // `unused` is free_.

// Ghosts.
byte handed_out[OBJECTS], made, dropped;
bool was_handed_out[STAMPS];
byte holder[SLOTS];  // The id of the object that is there.

inline PushUnused(slot) { unused[num_unused] = slot; num_unused++ }

// ObjectTable::FillRing
inline FillRing() {
#ifdef FILL_IGNORES_TAKEN
  atomic { number = filled; seen = filled + RING }
#else
  atomic { number = filled; seen = taken + RING }
#endif
  do
  :: number < seen && num_unused > 0 ->
#ifdef FILLED_BEFORE_THE_IDS
     filled = number + 1;
#endif
     d_step {
       last_stamp++; num_unused--;
       ring[number % RING] = last_stamp << 3 | unused[num_unused];
       unused[num_unused] = 0; number++
     }
  :: else -> break
  od;
  atomic { filled = number; number = 0; seen = 0 }
}

// ObjectTable::Refill
inline Refill() {
  Lock(mutex);
  if
  :: taken == filled ->
     d_step {
       do :: num_unused < RING -> PushUnused(used_slots); used_slots++ :: else -> break od;
       skip
     }
     FillRing()
  :: else
  fi;
  Unlock(mutex)
}

// ObjectTable::New
inline New() {
  number = taken;
  do
  :: number == filled -> Refill(); number = taken
  :: else ->
     id = ring[number % RING];
     atomic { if :: taken == number -> taken++; break :: else -> number = taken; id = 0 fi }
  od;
#ifdef READS_AFTER_TAKING
  id = ring[number % RING];
#endif
  atomic {
    assert(id != 0 && !was_handed_out[StampOf(id)] && holder[SlotOf(id)] == 0);
    was_handed_out[StampOf(id)] = true; holder[SlotOf(id)] = id; number = 0;
    owners[SlotOf(id)] = NoOwners(id) + 1
  }
  atomic { ids[SlotOf(id)] = id; handed_out[made] = id; made++ }
}

// ObjectTable::RemoveOwner, and after the last owner, Recycle.
inline Drop() {
  d_step {
    assert(holder[SlotOf(id)] == id);
    owners[SlotOf(id)]--;
    seen = owners[SlotOf(id)] == NoOwners(id);
    holder[SlotOf(id)] = (seen -> 0 : id)
  }
  if
  :: seen ->
     atomic { ids[SlotOf(id)] = 0; dropped++ }
     atomic { Lock(mutex); PushUnused(SlotOf(id)); id = 0 }
     FillRing();
     Unlock(mutex)
  :: else -> id = 0
  fi
}

active [MAKERS] proctype Maker() {
  byte id, number, seen, round;
  for (round : 1 .. ROUNDS) { New(); Drop() }
}

#if defined(OWNERS_WITHOUT_STAMP)
#define MayAdd (seen % 8 != 0)
#elif defined(REVIVES_THE_DROPPED)
#define MayAdd (StampOf(seen) == StampOf(id))
#else
#define MayAdd (StampOf(seen) == StampOf(id) && seen != NoOwners(id))
#endif

// ObjectTable::AddOwnerIfLive
active [LEASES] proctype Leaser() {
  byte id, number, seen;
  atomic { made > 0; select (number : 1 .. made); id = handed_out[number - 1]; number = 0 }
  if
  :: ids[SlotOf(id)] == id ->
     seen = owners[SlotOf(id)];
     do
     :: MayAdd ->
        if
        :: atomic {
             owners[SlotOf(id)] == seen -> assert(holder[SlotOf(id)] == id); owners[SlotOf(id)]++
           }
           Drop();
           break
        :: else -> seen = owners[SlotOf(id)]
        fi
     :: else -> break
     od
  :: else
  fi
}

active proctype AtTheEnd() { timeout -> assert(made == OBJECTS && dropped == OBJECTS) }
