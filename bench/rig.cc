#include "rig.h"

#include <algorithm>
#include <random>

namespace eagervm::bench {

Rig::Rig(Workload& workload, Device device, VmOptions options, const Layout& layout)
    : workload_(&workload), vm_(Require(Vm::Create(std::move(options)))), objects_(layout.objects) {
  std::vector<Stream> streams(layout.streams);
  if (layout.pool) {
    const PoolOptions pool = {.workers = static_cast<int>(streams.size())};
    std::ranges::fill(streams, Require(vm_->NewPool(device, pool)));
  } else {
    for (Stream& stream : streams) stream = Require(vm_->NewStream(device, layout.stream_options));
  }
  for (size_t i = 0; i < kStreams; ++i)
    streams_[i] = streams[(i + 1) * streams.size() / (kStreams + 1)];
  for (Object& object : objects_) object = vm_->NewObject();
  if (streams.size() == kStreams && objects_.size() == kVariables) return;

  for (size_t i = 0; i < std::max(objects_.size(), streams.size()); ++i) {
    Require(vm_->Submit(streams[i % streams.size()],
                        {.name = "touch", .writes = {objects_[i % objects_.size()]}}, [] {}));
  }
  Require(vm_->Synchronize());
  if (objects_.size() > kVariables) std::shuffle(objects_.begin(), objects_.end(), std::mt19937(1));
}

double Rig::PlainNsPerTask(Mode mode) {
  return NsPerTask([&](const Task& task) { Submit(task, mode); });
}

}  // namespace eagervm::bench
