#include "tensor/global/fillers.h"

#include <algorithm>

#include "status_macros.h"
#include "tensor/comm/combine.h"
#include "tensor/ops/dispatch.h"

namespace eagervm::internal {
namespace {

constexpr size_t kMaxEntries = 256;  // They are searched one by one.

}  // namespace

Tensor Fillers::Find(Device device, DType dtype, ReduceType type, int64_t count) {
  const Lock lock(mutex_);
  entries_.remove_if([](const Entry& entry) { return entry.failed->load(); });
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.type == type && entry.tensor.dtype() == dtype && entry.tensor.numel() == count &&
           entry.tensor.device() == device;
  });
  if (found == entries_.end()) return {};
  entries_.splice(entries_.begin(), entries_, found);
  return found->tensor;
}

absl::StatusOr<Tensor> Fillers::Get(Device device, DType dtype, ReduceType type, int64_t count,
                                    Site site) {
  if (Tensor cached = Find(device, dtype, type, count)) return cached;
  EAGERVM_ASSIGN(Tensor tensor,
                 Full(runtime_, {dtype, {count}}, IdentityOf(type, dtype), device, site));
  const uint64_t limit = runtime_.comm().filler_cache_bytes;
  const auto bytes_of = [](const Tensor& x) {
    return static_cast<uint64_t>(x.numel() * SizeOf(x.dtype()));
  };
  if (bytes_of(tensor) > limit) return tensor;
  const auto failed = std::make_shared<std::atomic<bool>>(false);
  EAGERVM_TRY(runtime_.vm->OnReady(
      {tensor.object()}, [failed](const absl::Status& error) { failed->store(!error.ok()); },
      site));

  const Lock lock(mutex_);
  entries_.push_front({type, tensor, failed});
  uint64_t bytes = 0;
  size_t kept = 0;
  entries_.erase(std::ranges::find_if(entries_,
                                      [&](const Entry& entry) {
                                        bytes += bytes_of(entry.tensor);
                                        return bytes > limit || ++kept > kMaxEntries;
                                      }),
                 entries_.end());
  return tensor;
}

void Fillers::Trim(Device device) {
  const Lock lock(mutex_);
  entries_.remove_if([device](const Entry& entry) { return entry.tensor.device() == device; });
}

}  // namespace eagervm::internal
