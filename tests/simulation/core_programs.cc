#include "simulation/core_programs.h"

#include <algorithm>
#include <utility>

#include "simulation/lazy_backend.h"
#include "simulation/recording.h"
#include "vm/random_player.h"

namespace eagervm::testing {
namespace {

// Counts what took effect, and not what was merely drawn.
void CountFeatures(const Player& player, const Counters& counters, Counts& counts) {
  const std::vector<Op>& ops = player.program().ops;
  const auto count = [&](std::string_view feature, auto has) {
    counts[feature] += std::ranges::count_if(ops, has);
  };
  const auto steps = [&](std::string_view feature, auto has) {
    count(feature, [&](const Op& op) {
      return op.kind == Kind::kInstruction && op.expected.runs && has(op);
    });
  };
  steps("steps", [](const Op&) { return true; });
  steps("steps on ranges",
        [](const Op& op) { return !std::ranges::all_of(op.writes, &Part::whole); });
  steps("steps that resolve", [](const Op& op) { return !op.resolves.empty(); });
  steps("steps on a device", [](const Op& op) { return IsDeviceStream(op.stream); });
  steps("steps on a pool", [](const Op& op) { return IsPool(op.stream); });
  steps("steps with a priority", [](const Op& op) { return op.priority != 0; });
  steps("steps that ask to run on the caller", [](const Op& op) { return op.on_caller; });
  steps("steps of schedules", [](const Op& op) { return op.planned; });
  steps("steps with a Completion", [](const Op& op) { return op.defers; });
  steps("steps that fail", [](const Op& op) { return op.compute_fails; });
  steps("steps that throw", [](const Op& op) { return op.compute_fails && op.throws; });
  steps("allocations", [](const Op& op) { return op.allocates && !op.compute_fails; });
  steps("failed allocations", [](const Op& op) { return op.allocates && op.compute_fails; });
  count("infer steps that fail", [](const Op& op) { return op.expected.infers && op.infer_fails; });
  count("cancelled steps", [](const Op& op) { return op.compute_cancelled; });
  count("cancelled infer steps", [](const Op& op) { return op.infer_cancelled; });
  count("calls after shutdown", [](const Op& op) { return op.expected.error.contains(kRefused); });
  for (const auto& [feature, kind] : {std::pair{"leases", Kind::kLease},
                                      {"infer callbacks", Kind::kInferCallback},
                                      {"compute callbacks", Kind::kComputeCallback},
                                      {"OnReady callbacks", Kind::kOnReady},
                                      {"releases", Kind::kDrop},
                                      {"draining shutdowns", Kind::kShutdown},
                                      {"cancelling shutdowns", Kind::kCancellingShutdown}}) {
    count(feature, [wanted = kind](const Op& op) { return op.kind == wanted && op.expected.runs; });
  }
  counts["steps overtaken on look-ahead streams"] += player.overtaken();
  counts["calls held up by a lease or Completion"] += player.held_up();
  counts["steps at intake"] += counters.inline_instructions;
  counts["source instructions"] += counters.fast_path_instructions;
  counts["barriers"] += counters.barriers;
  counts["blocked submissions"] += counters.producer_blocks;
}

std::string RunCore(const std::vector<Op>& ops, uint64_t seed, uint64_t order, Counts& counts) {
  const RandomDevices devices = {[] { return std::make_shared<LazyBackend>(); }, 2,
                                 LazyBackend::Enqueue};
  const std::shared_ptr<Backend> backend = devices.new_backend();
  VmOptions options = RandomOptions(seed, backend);
  options.logger = SilentLogger();
  options.simulation_seed = order;
  std::unique_ptr<Vm> vm = Vm::Create(std::move(options)).value();
  const std::vector<Stream> streams = NewRandomStreams(*vm, seed, backend->type(), devices.count);
  // The scheduler's shortest paths are closed to recorded instructions.
  const bool recorded = seed % 7 != 0;
  if (recorded) StartRecording(*vm, 8192 + 1024 * ops.size());

  Player player(devices, *vm, streams, ops, /*simulated=*/true);
  player.Run();
  const absl::Status status = vm->Shutdown();
  std::string wrong = status.ok() ? player.Difference(/*alone=*/true) : status.ToString();
  const Counters counters = vm->counters();
  if (wrong.empty() && recorded) wrong = CheckRecording(*vm, counters.instructions, counts);
  if (wrong.empty() && counters.bytes_in_flight + counters.live_objects != 0) {
    wrong = "bytes or objects are left after shutdown";
  }
  CountFeatures(player, counters, counts);
  vm.reset();  // Before what its work may still use.
  return wrong;
}

std::vector<Op> SimplerOps(const Op& op) {
  std::vector<Op> variants;
  if (op.kind != Kind::kInstruction) return variants;
  for (const auto list : {&Op::reads, &Op::writes, &Op::overwrites, &Op::resolves, &Op::after}) {
    for (size_t i = 0; i < (op.*list).size(); ++i) {
      std::vector<Part>& parts = variants.emplace_back(op).*list;
      parts.erase(parts.begin() + i);
      if (const Part part = (op.*list)[i]; !part.whole()) {
        (variants.emplace_back(op).*list)[i] = {part.object};
      }
    }
  }
  for (const auto flag : {&Op::brief, &Op::on_caller, &Op::infer_fails, &Op::compute_fails,
                          &Op::throws, &Op::planned, &Op::allocates, &Op::defers}) {
    if (op.*flag) variants.emplace_back(op).*flag = false;
  }
  if (op.has_infer && !op.infer_fails) variants.emplace_back(op).has_infer = false;
  if (op.bytes != 0) variants.emplace_back(op).bytes = 0;
  if (op.hold != 0) variants.emplace_back(op).hold = 0;
  return variants;
}

}  // namespace

Property<Op> CoreProperty() {
  const auto generate = [](uint64_t seed) {
    const int length = seed % 211 == 0 ? 300 : 6 + static_cast<int>(seed % 37);
    return RandomOps(seed, length, /*simulated=*/true);
  };
  return {"core", generate, RunCore, SimplerOps, Describe};
}

}  // namespace eagervm::testing
