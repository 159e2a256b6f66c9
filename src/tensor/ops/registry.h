// The operators of one Context. Looking one up takes no lock. Thread-safe.
#pragma once

#include <eagervm/tensor/operator.h>

#include <array>
#include <atomic>
#include <deque>
#include <string_view>
#include <vector>

#include "mutex.h"

namespace eagervm::internal {

struct Operator {
  const KernelDef* FindKernel(Device device, DType type) const;

  OperatorDef def;
  bool in_place = false;
  // It reads all its inputs, on one device, and makes one new output whose shape follows from
  // theirs.
  bool simple = false;
  bool has_scratch = false;  // Some kernel may ask for scratch memory.
  std::string_view name = def.name.view();
  bool transfers = name == "clone";  // It copies tensors to and from devices other than the CPU.
  std::array<const KernelDef*, kNumDTypes> cpu_kernels = {};  // Spares most calls the search.
  const Operator* next = nullptr;                             // In its bucket.
};

class Registry {
 public:
  absl::Status Register(OperatorDef definition);
  const Operator* Find(std::string_view name) const;
  std::vector<const OperatorDef*> List() const;
  // Destroys what the operators' functions own. It takes no lock, since no other thread may use
  // them
  // or register another by then.
  void DropFunctions() ABSL_NO_THREAD_SAFETY_ANALYSIS;

 private:
  static size_t BucketOf(std::string_view name);
  void Insert(OperatorDef definition, bool in_place) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::array<std::atomic<const Operator*>, 256> buckets_ = {};
  mutable Mutex mutex_;
  std::deque<Operator> operators_ ABSL_GUARDED_BY(mutex_);
};

// An integer is a number too.
inline bool Fits(const Attribute& value, Attribute::Type declared) {
  return value.type() == declared ||
         (value.type() == Attribute::Type::kInt && declared == Attribute::Type::kNumber);
}

}  // namespace eagervm::internal
