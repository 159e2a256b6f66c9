// What is known of an operator: from its schema, and from its earlier calls. Thread-safe.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/SmallVector.h>
#include <eagervm/name.h>

#include <atomic>
#include <chrono>
#include <memory_resource>
#include <unordered_map>

#include "../mutex.h"

namespace eagervm::pytorch {

// All of a call's arguments that can decide the sizes of its results.
using Signature = c10::SmallVector<int64_t, 48>;

// Plans last, and in malloc's heap they would split the free blocks that large tensors need again.
std::pmr::memory_resource* PlanMemory();

// What the calls with one signature have in common. PyTorch needs the results' layouts as soon as
// an operator returns, so only a call that has a plan can be asynchronous.
struct Plan {
  std::pmr::vector<int64_t> signature{PlanMemory()};
  c10::SmallVector<c10::IValue, 4> results;  // Its tensors have a layout, and no memory.
  size_t bytes = 0;                          // Of the tensors that are known before the first run.
  size_t work = 0;
  std::atomic<std::chrono::nanoseconds> shortest_time = {};  // Zero until it has been timed.
};

class Operator {
 public:
  struct Parameter {
    bool written = false;
    bool written_in_training = false;  // Although the schema calls it an input.
    bool overwritten = false;          // Its old value is not read.
    bool decides_sizes = true;         // If it is a number.
    bool may_be_on_host = false;       // As any tensor with no dimensions may be.
  };

  explicit Operator(const c10::OperatorHandle& op);

  // Whether an ATen operator is run whole, rather than left to call other operators.
  static bool RunsWhole(const c10::OperatorHandle& op);

  std::shared_ptr<Plan> FindPlan(const Signature& signature);
  void AddPlan(std::shared_ptr<Plan> plan);

  const c10::OperatorHandle handle;
  const Name name;
  std::vector<Parameter> parameters;
  std::vector<int> returned;  // For each result, the written argument that it is, or -1.
  int training = -1;          // The argument of that name, if any.
  bool waits = false;         // It can never be asynchronous.
  bool is_index = false;      // It waits if an index is a mask.
  bool is_foreach = false;    // It applies another operator to each tensor of a list.
  bool has_out = false;       // Its results are its `out` arguments.
  // It has a kernel for every device that works out its results' layouts and calls its `out` form.
  bool is_structured = false;

 private:
  internal::Mutex mutex_;
  // By the hash of their signatures.
  std::pmr::unordered_map<size_t, std::shared_ptr<Plan>> plans_ ABSL_GUARDED_BY(mutex_){
      PlanMemory()};
};

}  // namespace eagervm::pytorch
