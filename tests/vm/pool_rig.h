// A Rig that also has a pool.
#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <thread>

#include "support/rig.h"

namespace eagervm::testing {

struct PoolRig : Rig {
  explicit PoolRig(int workers = 2, VmOptions options = {})
      : Rig(std::move(options)), pool(vm->NewPool(Device::Cpu(), {.workers = workers}).value()) {}

  // Whether the step ran inside Submit, on this thread.
  bool RunsAtOnce(const Stream& stream, Instruction instruction) const {
    instruction.on_caller = true;
    const auto thread = std::make_shared<std::atomic<std::thread::id>>();
    Run(stream, instruction, [thread] { *thread = std::this_thread::get_id(); });
    return *thread == std::this_thread::get_id();
  }

  // Submits a task that only hands over its Completion.
  std::future<Completion> Defer(const Instruction& instruction) const {
    std::promise<Completion> promise;
    std::future<Completion> future = promise.get_future();
    Run(pool, instruction,
        [own = std::move(promise)](Completion done) mutable { own.set_value(std::move(done)); });
    return future;
  }

  // Waits after each of many tiny steps, which makes this thread the pool's leader.
  void Lead() const {
    for (int i = 0; i < 300; ++i) {
      Run(pool, {.writes = {x}}, kNothing);
      ExpectOk(vm->Wait(x));
    }
  }

  Stream pool;
};

inline VmOptions WithBlockHook() {
  return {.around_block = [](BlockFn block) {
    block({});
    return absl::OkStatus();
  }};
}

}  // namespace eagervm::testing
