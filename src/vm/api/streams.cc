// Making and releasing streams, and the names of devices.
#include <eagervm/vm.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "vm/api/engine.h"
#include "vm/run/device_queue.h"

namespace eagervm {
namespace {

using namespace internal;

// See DeviceStream::SetDrain.
void DrainStream(Engine& engine, uint16_t id, Deadline deadline) {
  if (engine.forked() || engine.role() != Role::kOutside) return;
  const auto answer = Ask(engine.intake(), WaitForStream{id, /*takes_failure=*/false});
  if (answer != nullptr && engine.driver().WaitForAll({answer->given()}, deadline)) {
    engine.driver().WaitForAll(answer->waits, deadline);
  }
}

absl::StatusOr<StreamTable::Opened> OpenStream(Engine& engine, Device device,
                                               const StreamOptions& options,
                                               const PoolOptions* pool) {
  const Lock lock(engine.shutdown().mutex());  // So the request below is not refused.
  const Stage last_stage = engine.role() == Role::kOutside ? Stage::kOpen : Stage::kClosing;
  if (engine.intake().stage() > last_stage) return ShutDownError();
  EAGERVM_ASSIGN(StreamTable::Opened opened, engine.streams().Open(device, options, pool));
  Post(engine.intake(), AddStream{opened.id, opened.queues});
  size_t started = 0;
  absl::Status status = ReportOutOfMemory([&] {
    for (; started < opened.queues.size(); ++started) {
      Queue& queue = *opened.queues[started];
      if (auto* launcher = dynamic_cast<DeviceQueue*>(&queue)) {
        launcher->stream().SetDrain(
            [weak = engine.weak_from_this(), id = opened.id](Deadline until) {
              if (const auto alive = weak.lock()) DrainStream(*alive, id, until);
            });
      }
      EAGERVM_TRY(engine.driver().StartStream(queue, options.dedicated_thread || pool != nullptr));
    }
    return absl::OkStatus();
  });
  if (status.ok()) return opened;
  while (started > 0) engine.driver().StopStream(*opened.queues[--started]);
  engine.streams().Close(opened.id, opened.key);
  engine.streams().Recycle(opened.id);
  return status;
}

}  // namespace

absl::StatusOr<Stream> Vm::NewStream(Device device, const StreamOptions& options) {
  return Open(device, options, nullptr);
}

absl::StatusOr<Stream> Vm::NewPool(Device device, const PoolOptions& options) {
  return Open(device, {}, &options);
}

absl::StatusOr<Stream> Vm::Open(Device device, const StreamOptions& options,
                                const PoolOptions* pool) {
  EAGERVM_TRY(engine_->CheckCall(pool != nullptr ? "NewPool" : "NewStream", Engine::kNothing));
  absl::StatusOr<StreamTable::Opened> opened;
  const auto open = [&] {
    opened = ReportOutOfMemory([&] { return OpenStream(*engine_, device, options, pool); });
    return !absl::IsResourceExhausted(opened.status());
  };
  // Streams that have been released may still be finishing their work.
  if (!open() && !InStepOrCallback()) WaitForRelease(open).IgnoreError();
  if (!opened.ok()) return opened.status();
  Queue& queue = *opened->queues.front();
  const size_t workers = pool != nullptr ? opened->queues.size() * queue.claimables().size() : 0;
  return Stream(queue.options().device, opened->key, opened->id,
                queue.options().order != Queue::Order::kFifo, static_cast<int>(workers));
}

absl::Status Vm::ReleaseStream(const Stream& stream) {
  Engine& engine = *engine_;
  EAGERVM_TRY(engine.CheckCall("ReleaseStream", Engine::kNothing));
  const Lock lock(engine.shutdown().mutex());
  if (engine.intake().stage() != Stage::kOpen) return ShutDownError();
  const Vector<Queue*> queues = engine.streams().Close(stream.id_, stream.key_);
  if (queues.empty()) {
    return absl::InvalidArgumentError(
        "ReleaseStream: the stream is unset, released, another Vm's or the control stream");
  }
  Post(engine.intake(), RemoveStream{stream.id_, [&engine, queues, id = stream.id_] {
                                       for (Queue* queue : queues)
                                         engine.driver().StopStream(*queue);
                                       engine.streams().Recycle(id);
                                     }});
  return absl::OkStatus();
}

Stream Vm::control_stream() const { return {Device::Cpu(), engine_->streams().control_key(), 0}; }

std::string Device::ToString() const { return fmt::format("{}:{}", type_.view(), index_); }

absl::StatusOr<Device> Device::Parse(std::string_view text) {
  const std::string_view type = text.substr(0, text.find(':'));
  bool good = !type.empty() && std::ranges::all_of(type, [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_';
  });
  int index = 0;
  if (good && type.size() < text.size()) {
    const char* const end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + type.size() + 1, end, index);
    good = error == std::errc() && stop == end && index >= 0;
  }
  if (good) return Device(Name::Intern(type), index);
  return absl::InvalidArgumentError(
      fmt::format("'{}' is not a device such as cpu or cuda:0", text));
}

}  // namespace eagervm
