// Running out of memory. A call that returns a status reports it. Work that has been accepted has
// no caller to fail, so its allocations wait instead. The process keeps a reserve, and gives it up
// at the first failure, so that such work can finish. Thread-safe.
#pragma once

#include <absl/status/status.h>

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <vector>

namespace eagervm::internal {

void RefillMemoryReserve();
void AwaitMemory();          // Gives up the reserve or, if that is gone, sleeps for a moment.
absl::Status OutOfMemory();  // Gives up the reserve, and returns ResourceExhausted.

template <class F>
auto ReportOutOfMemory(F call) -> decltype(call()) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

// Calls `allocate` until it does not throw bad_alloc. A call that throws must have changed nothing.
template <class F>
auto RetryAllocation(F allocate) {
  for (;;) {
    try {
      return allocate();
    } catch (const std::bad_alloc&) {
      AwaitMemory();
    }
  }
}

template <class T>
struct RetryingAllocator {
  using value_type = T;
  RetryingAllocator() = default;
  template <class U>
  RetryingAllocator(RetryingAllocator<U> /*other*/) {}
  T* allocate(size_t n) {
    return RetryAllocation([n] { return std::allocator<T>().allocate(n); });
  }
  void deallocate(T* memory, size_t n) { std::allocator<T>().deallocate(memory, n); }
  bool operator==(const RetryingAllocator&) const = default;
};

// None of these throws bad_alloc.
template <class T>
using Vector = std::vector<T, RetryingAllocator<T>>;
template <class T>
using Deque = std::deque<T, RetryingAllocator<T>>;
template <class T>
using List = std::list<T, RetryingAllocator<T>>;
template <class T>
using Set = std::set<T, std::less<>, RetryingAllocator<T>>;
template <class Key, class T>
using Map = std::map<Key, T, std::less<>, RetryingAllocator<std::pair<const Key, T>>>;
template <class T>
std::shared_ptr<T> NewShared() {
  return std::allocate_shared<T>(RetryingAllocator<T>());
}
template <class T>
std::unique_ptr<T> NewUnique() {
  return RetryAllocation([] { return std::make_unique<T>(); });
}

}  // namespace eagervm::internal
