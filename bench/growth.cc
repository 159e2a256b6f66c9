#include "growth.h"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <vector>

namespace eagervm::bench {
namespace {

// Queues and tables grow in blocks, which would make the ratio of two tiny figures meaningless.
constexpr double kLeastBytesPerItem = 64;

double HeapBytesInUse() {
#ifdef __GLIBC__
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
#else
  return 0;
#endif
}

// A sanitizer, or another allocator, has a heap that the C library does not count.
void RequireCountedHeap() {
  const double before = HeapBytesInUse();
  std::vector<char> block(1 << 20);
  char* volatile const escaped = block.data();  // This keeps the compiler from removing the block.
  if (escaped != nullptr && HeapBytesInUse() < before + (1 << 19)) {
    throw Unavailable("it needs glibc's allocator");
  }
}

Samples Measure(const Dimension& dimension, Meter::Quantity quantity, const Effort& effort) {
  if (quantity == Meter::Quantity::kMemory) RequireCountedHeap();
  const size_t base =
      effort.tasks < kFullEffort.tasks ? dimension.quick_base_items : dimension.base_items;
  const auto cost = [&](size_t items) {
    Meter meter(quantity);
    dimension.workload(effort.device, items, meter);
    return meter.PerItem(items);
  };
  return Ratios(effort, [&] { return cost(10 * base); }, [&] { return cost(base); });
}

}  // namespace

void Meter::Start() {
  if (quantity_ == Quantity::kMemory) heap_at_start_ = HeapBytesInUse();
  start_ = std::clock();
}

void Meter::NoteMemory() {
  if (quantity_ != Quantity::kMemory) return;
  heap_growth_ = std::max(heap_growth_, HeapBytesInUse() - heap_at_start_);
}

void Meter::Stop() {
  seconds_ = static_cast<double>(std::max<std::clock_t>(std::clock() - start_, 1)) / CLOCKS_PER_SEC;
  NoteMemory();
}

double Meter::PerItem(size_t items) const {
  const auto count = static_cast<double>(items);
  if (quantity_ == Quantity::kTime) return seconds_ / count;
  return std::max(heap_growth_ / count, kLeastBytesPerItem);
}

void AddGrowthRows(const Dimension& dimension, Benchmarks& all) {
  const auto add = [&](const char* name, Meter::Quantity quantity) {
    all.push_back({fmt::format("growth/{}/{}", dimension.name, name), "ratio",
                   [=](const Effort& effort) { return Measure(dimension, quantity, effort); }});
  };
  add("time", Meter::Quantity::kTime);
  add("memory", Meter::Quantity::kMemory);
}

}  // namespace eagervm::bench
