#include "vm/run/stream_table.h"

#include <eagervm/backend.h>
#include <fmt/format.h>

#include <algorithm>

#include "status_macros.h"
#include "vm/run/device_queue.h"
#include "vm/run/look_ahead_queue.h"
#include "vm/run/pool/pool_queue.h"

namespace eagervm::internal {
namespace {

absl::Status ValidateStream(Device device, const StreamOptions& options) {
  if (device.index() < 0) {
    return absl::InvalidArgumentError(fmt::format("{} has a negative index", device.ToString()));
  }
  if (options.look_ahead < 0 || options.look_ahead > (device.is_cpu() ? kMaxLookAhead : 0)) {
    return absl::InvalidArgumentError(
        fmt::format("look_ahead is {}, and must be from 0 to {} on a cpu, and 0 elsewhere",
                    options.look_ahead, kMaxLookAhead));
  }
  if (device.is_cpu() && options.native_stream.has_value()) {
    return absl::InvalidArgumentError("a cpu stream cannot adopt a native stream");
  }
  return absl::OkStatus();
}

void FreeResources(Queue& queue) {
  queue.failures().Take(kNever).IgnoreError();
  if (auto* device = dynamic_cast<DeviceQueue*>(&queue)) device->SetStream(nullptr);
}

}  // namespace

BuiltinQueues::BuiltinQueues(QueueContext& context)
    : control({.label = "the control stream", .index = 0, .runs_brief_inline = true}, context),
      barriers({"the barriers", 1, {}, true, Queue::Order::kFifo, 0, &control.failures()}, context),
      infer_callbacks({.label = "the infer callbacks", .index = 2}, context),
      compute_callbacks({.label = "the compute callbacks", .index = 3}, context) {}

StreamTable::StreamTable(const VmOptions& options, QueueContext& context)
    : options_(options), context_(context) {
  keys_[0].store(NewKey());
}

absl::StatusOr<StreamTable::Opened> StreamTable::Open(Device device, const StreamOptions& options,
                                                      const PoolOptions* pool_options) {
  EAGERVM_TRY(ValidateStream(device, options));
  PoolOptions pool = pool_options != nullptr ? *pool_options : PoolOptions();
  if (pool.workers < 0 || std::cmp_greater(pool.workers, kMaxStreamsPerDevice)) {
    return absl::InvalidArgumentError(
        fmt::format("workers is {}, and must be from 1 to {}, or 0 for the default", pool.workers,
                    kMaxStreamsPerDevice));
  }
  if (pool_options != nullptr && pool.workers == 0) {
    pool.workers = device.is_cpu() ? UsableCores() : kStreamsOfDevicePool;
  }
  // The caller's literal may be unloaded with its library.
  device = Device(Name::Intern(device.type().view()), device.index());
  const auto backend = std::ranges::find(options_.backends, device.type(), &Backend::type);
  if (!device.is_cpu() && backend == options_.backends.end()) {
    return absl::NotFoundError(
        fmt::format("no back end for {} was given in VmOptions::backends", device.ToString()));
  }

  const Lock lock(mutex_);
  const StreamKind kind = {device.type().view(), device.index(), options.dedicated_thread,
                           options.look_ahead,   pool.workers,   pool.callers_help,
                           pool.keep_apart};
  Vector<uint16_t>& idle = idle_[kind];
  const bool shares = !options.dedicated_thread && pool.workers == 0;
  size_t& sharing = sharing_workers_[{device.type().view(), device.index()}];
  if (idle.empty() &&
      (slots_.size() == kMaxStreams || (shares && sharing == kMaxStreamsPerDevice))) {
    return absl::ResourceExhaustedError(
        fmt::format("a Vm has at most {} streams, and {} that share one device's workers",
                    kMaxStreams, kMaxStreamsPerDevice));
  }
  Vector<std::unique_ptr<DeviceStream>> natives(device.is_cpu() ? 0 : std::max(pool.workers, 1));
  for (auto& native : natives) {
    EAGERVM_ASSIGN(native, (*backend)->NewStream(device.index(), options));
  }

  if (idle.empty()) {
    const Backend* const owner = device.is_cpu() ? nullptr : backend->get();
    slots_.push_back({NewQueues(slots_.size() + 1, device, options, pool, owner), kind});
    idle.push_back(slots_.size());
    sharing += shares;
  }
  Opened opened = {slots_[idle.back() - 1].queues, idle.back(), NewKey()};
  idle.pop_back();
  for (size_t i = 0; i < natives.size(); ++i) {
    static_cast<DeviceQueue*>(opened.queues[i])->SetStream(std::move(natives[i]));
  }
  keys_[opened.id].store(opened.key);
  return opened;
}

Vector<Queue*> StreamTable::NewQueues(size_t id, Device device, const StreamOptions& options,
                                      const PoolOptions& pool, const Backend* backend) {
  using Order = Queue::Order;
  const bool is_pool = pool.workers != 0;
  Queue::Options own = {
      .label = fmt::format("{} {} ({})", is_pool ? "pool" : "stream", id, device.ToString()),
      .index = 0,
      .device = device,
      .runs_brief_inline = device.is_cpu() && !options.dedicated_thread,
      .order = is_pool ? (device.is_cpu() ? Order::kNone : Order::kSpread)
                       : (options.look_ahead != 0 ? Order::kLookAhead : Order::kFifo),
      .stream = static_cast<uint16_t>(id)};
  const auto make = [&]() -> std::unique_ptr<Queue> {
    if (backend != nullptr) return std::make_unique<DeviceQueue>(own, context_, backend);
    if (is_pool) return std::make_unique<PoolQueue>(own, context_, pool, options_.max_in_flight);
    if (own.order == Order::kFifo) return std::make_unique<HostQueue>(own, context_);
    return std::make_unique<LookAheadQueue>(own, context_, options.look_ahead);
  };
  Vector<Queue*> made(own.order == Order::kSpread ? pool.workers : 1);
  for (Queue*& queue : made) {
    own.index = builtin_.all().size() + queues_.size();
    queue = queues_.emplace_back(make()).get();
    own.failures = &queue->failures();
  }
  return made;
}

Vector<Queue*> StreamTable::Close(uint16_t id, uint32_t key) {
  const Lock lock(mutex_);
  const bool closed = id != 0 && keys_[id].compare_exchange_strong(key, 0);
  return closed ? slots_[id - 1].queues : Vector<Queue*>();
}

void StreamTable::Recycle(uint16_t id) {
  mutex_.lock();
  const Slot slot = slots_[id - 1];
  mutex_.unlock();
  // This destroys errors, which runs the embedder's code.
  for (Queue* queue : slot.queues) FreeResources(*queue);
  const Lock lock(mutex_);
  idle_[slot.kind].push_back(id);
}

Vector<Queue*> StreamTable::AllQueues() {
  const auto builtin = builtin_.all();
  Vector<Queue*> queues(builtin.begin(), builtin.end());
  const Lock lock(mutex_);
  for (const auto& queue : queues_) queues.push_back(queue.get());
  return queues;
}

bool StreamTable::AnyRunning() { return std::ranges::any_of(AllQueues(), &Queue::IsRunning); }

void StreamTable::Clear() {
  for (Queue* queue : AllQueues()) FreeResources(*queue);
}

}  // namespace eagervm::internal
