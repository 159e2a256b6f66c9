// How a Vm is set up, and what it counts. Plain values.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <eagervm/deadline.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}

namespace eagervm {

class Backend;

// Blocks until the call that is waiting can go on (true) or the deadline passes (false).
using BlockFn = absl::FunctionRef<bool(Deadline)>;

struct VmOptions {
  // This process's rank. Callbacks for other ranks are dropped.
  int rank = 0;
  // An outside producer blocks at this many unfinished instructions, barriers and callbacks. It
  // also blocks when as many release functions, and at least 1,024, are due and have not run.
  int max_in_flight = 4096;
  // Likewise for the sum of their Instruction::bytes; 0 is no limit. A larger one is admitted
  // alone. The bytes of an object's writer count again while the object's release is due.
  uint64_t max_bytes_in_flight = 0;
  // For debugging: an outside Submit returns only when its instruction has finished.
  bool serial = false;
  // Devices other than the CPU.
  std::vector<std::shared_ptr<Backend>> backends = {};
  // Receives errors that have no caller to go to. The default writes to standard error.
  std::shared_ptr<spdlog::logger> logger = nullptr;

  // Runs on the caller's thread around every block, and must be thread-safe. It should release any
  // lock that steps need, call `block`, and take the lock again. It is called again for as long as
  // it returns OK and the block has not ended; an error ends the blocked call with that status.
  std::function<absl::Status(BlockFn block)> around_block = nullptr;
  // Run first and last on every thread of the Vm, with the thread's name.
  std::function<void(const std::string& name)> on_thread_start = nullptr;
  std::function<void(const std::string& name)> on_thread_stop = nullptr;

  // If work is unfinished and none has finished for this long, logs Explain(), once for each such
  // stall. 0 is never.
  std::chrono::milliseconds watchdog{0};
  // For testing. The Vm has no threads: its work runs inside submissions and waits, in one of the
  // legal orders, which the seed picks. See docs/simulation.md.
  std::optional<uint64_t> simulation_seed = {};
};

struct ProfilerOptions {
  // Taken at the start. An instruction needs about 100 bytes, and more with a supplement.
  uint64_t max_bytes = uint64_t{64} << 20;
};

enum class ShutdownMode {
  kDrain,   // Finish all work, including what that work submits.
  kCancel,  // Cancel what has not started. Callbacks and releases still run.
};

// Why work may be standing still, for a layer that has a limit of its own and must not wait for
// itself. It is a hint, true of some moment during the call.
struct Holdups {
  bool by_caller = false;  // Work waits for a lease, and the calling thread has acquired one.
  bool by_anyone = false;  // Work waits for a lease, or a Completion is open.
  bool running = false;    // Some step, callback or release is running, or about to.
};

// Exact after Synchronize; while work runs they lag a little.
struct Counters {
  uint64_t instructions = 0;            // Taken in by the VM thread.
  uint64_t fast_path_instructions = 0;  // Of those, source instructions that ran at intake.
  uint64_t inline_instructions = 0;     // Of those, others that ran at intake or on the caller.
  uint64_t failed = 0;                  // Instructions and callbacks.
  uint64_t skipped = 0;                 // Poisoned or cancelled.
  uint64_t callbacks = 0;
  uint64_t barriers = 0;
  uint64_t producer_blocks = 0;  // Times that a submission found no room.
  uint64_t in_flight = 0;
  uint64_t bytes_in_flight = 0;
  uint64_t live_objects = 0;
};

}  // namespace eagervm
