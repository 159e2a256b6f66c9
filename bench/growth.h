// Measures whether cost grows faster than the work. A growth row runs a workload at two sizes, and
// gives the cost of an item at ten times the size over its cost at the base size.
#pragma once

#include <cstddef>
#include <ctime>
#include <functional>
#include <string_view>

#include "benchmark.h"

namespace eagervm::bench {

// Measures one run of a workload, without its setting up and checking.
class Meter {
 public:
  enum class Quantity { kTime, kMemory };

  explicit Meter(Quantity quantity) : quantity_(quantity) {}

  void Start();
  void NoteMemory();  // Call this when the workload holds the most.
  void Stop();

  // Seconds of processor time in all threads, or the bytes by which the heap had grown.
  double PerItem(size_t items) const;

 private:
  const Quantity quantity_;
  std::clock_t start_ = 0;
  double seconds_ = 0;
  double heap_at_start_ = 0;
  double heap_growth_ = 0;
};

struct Dimension {
  std::string_view name;
  size_t base_items;        // At full effort.
  size_t quick_base_items;  // With --quick.
  // Throws if a result is wrong.
  std::function<void(Device device, size_t items, Meter& meter)> workload;
};

// Adds the rows growth/NAME/time and growth/NAME/memory.
void AddGrowthRows(const Dimension& dimension, Benchmarks& all);

}  // namespace eagervm::bench
