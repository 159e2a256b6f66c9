// The memory that a Context shares with other frameworks. Thread-safe.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>
#include <eagervm/vm.h>

#include <atomic>
#include <map>
#include <memory>

#include "mutex.h"
#include "tensor/ops/interval_set.h"

namespace eagervm::internal {

struct Import;
class Storage;

class ForeignMemory {
 public:
  using Exports = std::multimap<uintptr_t, std::shared_ptr<Storage>>;  // By their first addresses.

  explicit ForeignMemory(Vm& vm) : vm_(vm), imports_(vm.NewObject()) {}

  // All imports are ranges of one object, at their addresses, so those that overlap are ordered.
  ObjectRef OperandFor(Interval addresses) const {
    return ObjectRef(imports_).Range(addresses.begin, addresses.end);
  }

  // Makes a new `storage` an import. If this succeeds, `deleter` runs once the storage and its
  // object have been dropped and the earlier work on its addresses has finished.
  absl::Status AddImport(Storage& storage, char* data, Interval addresses, bool read_only,
                         absl::AnyInvocable<void()> deleter);
  void DropImport(Import& import) noexcept;

  Exports::iterator AddExport(const std::shared_ptr<Storage>& storage);
  void DropExport(Exports::iterator entry);
  std::shared_ptr<Storage> FindExport(Interval addresses);  // The one that holds them, if any.

 private:
  Vm& vm_;
  const Object imports_;
  std::atomic<bool> has_metadata_ = false;  // Whether `imports_` has had its first writer.

  Mutex mutex_;
  IntervalSet imported_
      ABSL_GUARDED_BY(mutex_);  // The addresses of the imports that have not been dropped.
  Exports exported_ ABSL_GUARDED_BY(mutex_);
};

Interval AddressesOf(const Import& import);

}  // namespace eagervm::internal
