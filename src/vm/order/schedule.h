// A Schedule: instructions whose waits for each other are found once, and one run of it. Any
// thread makes one, and it never changes. The VM thread starts each run.
#pragma once

#include <eagervm/schedule.h>

#include <map>
#include <vector>

#include "vm/base/message.h"

namespace eagervm::internal {

struct ScheduleData {
  struct Operand {
    int object;  // An index among those that a run is given.
    Use use;
    Range range;
    // The schedule writes the range both earlier and later, so this use meets no work around a run.
    bool planned = true;
  };
  struct Node {
    Label name;
    Site site;
    uint16_t stream;
    bool brief;
    bool on_pool;
    Supplement supplement;
    std::vector<Operand> operands = {};
    std::vector<int> waits = {};  // Earlier nodes.
  };

  void Plan();  // Sets each node's `waits` and each operand's `planned`.

  uint32_t vm = 0;
  std::map<uint16_t, uint32_t> stream_keys;  // By id.
  std::vector<Node> nodes;
  std::vector<bool> written;     // By object.
  std::vector<bool> is_new;      // By object: whether it holds no value when a run begins.
  std::vector<uint64_t> extent;  // By object: the end of its last range.
};

struct ScheduleRun {
  std::shared_ptr<const ScheduleData> schedule;
  std::vector<Target> objects;
  ScheduledSteps steps;
  Ticks submit;  // Set if it is traced.
};

}  // namespace eagervm::internal
