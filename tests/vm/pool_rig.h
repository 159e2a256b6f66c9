// A Rig that also has a pool.
#pragma once

#include <atomic>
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
