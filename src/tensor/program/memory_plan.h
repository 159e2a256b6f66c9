// Where a program's values live. Two can share space if the first is finished with before the
// second is written. That is free if the streams keep this order anyway; otherwise it costs a wait,
// which the program's schedule finds from the overlap.
#pragma once

#include <absl/container/inlined_vector.h>
#include <eagervm/schedule.h>

#include <cstdint>
#include <limits>
#include <vector>

namespace eagervm::internal {

struct MemoryPlan {
  static constexpr int kManyLanes = -1;

  // For each group whose peers can reach this memory: one of its collectives, or -1.
  using ByGroup = absl::InlinedVector<int, 2>;
  static void KeepEarlier(ByGroup& own, const ByGroup& other);

  struct Value {
    int pool;  // Values of different pools never share a buffer.
    uint64_t bytes;
    bool output;            // It gets a buffer of its own, which others may use before it.
    std::vector<int> uses;  // Instructions, in order. The first writes all of it.
    // A peer may still reach the memory of a collective that has timed out, so only values that
    // the failure keeps from being written may have that space afterwards.
    ByGroup last_lent = {};   // The last that uses it.
    ByGroup skipped_by = {};  // If one up to this fails, it is never written.
    uint64_t alignment = 64;  // Of its offset: a multiple of 64, and the same throughout its pool.
    int buffer = -1;          // These two are the result.
    uint64_t offset = 0;
  };
  struct Buffer {
    int pool;
    int lane;        // The only one that uses it, which lets the next run there have it at once.
    uint64_t bytes;  // Values may use it up to a multiple of 64, as the allocator rounds it.
    bool output;
  };

  // `order` has only the waits that the values call for, and `lanes` numbers each one's stream. A
  // value that crosses lanes may add a wait to share space with one that is first written `lead` or
  // more instructions after its last use. So `lead` is how far one stream can run ahead of another.
  void Place(const Schedule& order, const std::vector<int>& lanes,
             int lead = std::numeric_limits<int>::max());
  // Adds the waits that keep the memory near what eager calls would need, and no others.
  void PlaceLikeEager(const Schedule& order, const std::vector<int>& lanes);
  // Needs the least memory, as if all the instructions were on one stream.
  void PlaceSerially(const Schedule& order);

  uint64_t scratch_bytes() const;  // Of the buffers that are not outputs.

  std::vector<Value> values;
  std::vector<Buffer> buffers;
};

}  // namespace eagervm::internal
