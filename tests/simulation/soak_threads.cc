#include "simulation/soak_threads.h"

#include <eagervm/eagervm.h>
#include <fmt/format.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "simulation/property.h"
#include "support/sanitizers.h"

namespace eagervm::testing {
namespace {

constexpr int kProducers = 3;
constexpr int kSlots = 16;         // Each producer's objects.
constexpr int kSoakCells = 4;      // Of an object.
constexpr uint64_t kPhase = 8192;  // Instructions that a producer claims at a time.
constexpr int kSamples = 100;      // Of resident memory. The first fifth are the warm-up.
constexpr double kMostGrowthMiB = 4;

// All producers go through these together, or the Vm would never be calm enough for its fast paths.
struct Mixture {
  uint64_t phases;
  uint64_t brief, ranged;  // Out of 16.
  uint64_t stay;           // Instructions on one stream: a power of two.
};
constexpr Mixture kMixtures[] = {{3, 0, 1, 4},    {3, 8, 8, 1},   {6, 15, 1, 16},
                                 {20, 0, 0, 256}, {16, 16, 8, 1}, {80, 16, 0, 1}};

const Mixture& MixtureOf(uint64_t phase) {
  uint64_t cycle = 0;
  for (const Mixture& mixture : kMixtures) cycle += mixture.phases;
  const Mixture* mixture = kMixtures;
  for (phase %= cycle; phase >= mixture->phases; ++mixture) phase -= mixture->phases;
  return *mixture;
}

// For a given `value` it is one-to-one, so a wrong sum stays wrong.
uint64_t Stir(uint64_t sum, uint64_t value) {
  sum = (sum ^ value) * 0x9e3779b97f4a7c15 + 1;
  return sum ^ sum >> 29;
}

double ResidentMiB() {
  uint64_t size = 0, pages = 0;
  std::ifstream("/proc/self/statm") >> size >> pages;
  return static_cast<double>(pages * sysconf(_SC_PAGESIZE)) / (1 << 20);
}

struct alignas(64) Value {
  uint64_t Sum() const {
    uint64_t sum = 0;
    for (const uint64_t cell : cells) sum = Stir(sum, cell);
    return sum;
  }

  std::array<uint64_t, kSoakCells> cells = {};
};

// The watchdog's own question would wake a VM thread that had missed a wake-up, and hide that.
class FailOnStall final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    const std::string_view text(message.payload.data(), message.payload.size());
    if (!text.starts_with("nothing has finished")) return;
    fmt::print("FAILED: {}\n", text);
    std::fflush(stdout);
    std::_Exit(1);
  }
  void flush_() override {}
};

// What the producers share.
struct Plant {
  std::unique_ptr<Vm> vm = Vm::Create({.logger = std::make_shared<spdlog::logger>(
                                           "soak", std::make_shared<FailOnStall>()),
                                       .watchdog = std::chrono::seconds(20)})
                               .value();
  std::vector<Stream> streams;
  Object tally = vm->NewObject();
  uint64_t tally_value = 0;  // Not atomic: only the Vm keeps its writers apart.
  std::atomic<uint64_t> wrong = 0;
  std::atomic<uint64_t> callbacks = 0;
  std::atomic<uint64_t> checksum = 0;  // Of the values that releases have found.

  std::atomic<uint64_t> claimed = 0;  // Instructions.
  std::mutex mutex;
  std::vector<double> resident;
};

// Works out each value serially as it submits the step that must arrive at the same.
class Producer {
 public:
  Producer(Plant& plant, uint64_t seed) : plant_(plant), vm_(*plant.vm), random_(seed) {}

  void Run(uint64_t total) {
    for (Slot& slot : slots_) Replace(slot);
    for (uint64_t done = 0; (done = plant_.claimed.fetch_add(kPhase)) < total;) {
      Phase(MixtureOf(done / kPhase));
      const std::lock_guard lock(plant_.mutex);
      while (plant_.resident.size() * total < done * kSamples) {
        plant_.resident.push_back(ResidentMiB());
      }
    }
    for (Slot& slot : slots_) Drop(slot);
  }

  Counts counts;
  uint64_t checksum = 0;

 private:
  struct Slot {
    Object object;
    Value* value = nullptr;  // The release function's.
    Value serial;
  };

  uint64_t Draw() { return Stir(random_ += 0x9e3779b97f4a7c15, 0); }
  const Stream& AnyStream() { return plant_.streams[Draw() % plant_.streams.size()]; }
  void Require(bool holds) {
    if (!holds) ++plant_.wrong;
  }

  void Drop(Slot& slot) {
    if (slot.object) checksum += slot.serial.Sum();
    slot.object.Reset();
  }

  void Replace(Slot& slot) {
    Drop(slot);
    for (uint64_t& cell : slot.serial.cells) cell = Draw();
    auto value = std::make_unique<Value>(slot.serial);
    slot.value = value.get();
    slot.object =
        vm_.NewObject({.on_release = [&plant = plant_,
                                      value = std::move(value)] { plant.checksum += value->Sum(); },
                       .brief = Draw() % 2 == 0});
    ++counts["objects made and dropped"];
  }

  void Step(const Stream& stream, uint64_t bits, bool brief, bool ranged) {
    Slot &from = slots_[bits % kSlots], &to = slots_[(bits >> 4) % kSlots];
    const uint64_t i = (bits >> 8) % kSoakCells, j = (bits >> 10) % kSoakCells;
    ObjectRef input = from.object, output = to.object;
    if (ranged) {
      input = input.Range(i, i + 1);
      output = output.Range(j, j + 1);
    }
    const auto step = [in = &from.value->cells[i], out = &to.value->cells[j], bits] {
      *out = Stir(*out, Stir(*in, bits));
    };
    Require(vm_.Submit(stream,
                       {.reads = {input},
                        .writes = {output},
                        .brief = brief,
                        .priority = (bits >> 40) % 64 == 0,
                        .on_caller = (bits >> 48) % 512 == 0},
                       step)
                .ok());
    to.serial.cells[j] = Stir(to.serial.cells[j], Stir(from.serial.cells[i], bits));
  }

  void Fail(Slot& slot) {
    const Object broken = vm_.NewObject();
    Require(vm_.Submit(AnyStream(), {.overwrites = {broken}},
                       [] { return absl::DataLossError("on purpose"); })
                .ok());
    Require(vm_.Submit(AnyStream(), {.reads = {broken}, .writes = {slot.object}},
                       [value = slot.value] { ++value->cells[0]; })
                .ok());
    Require(absl::IsDataLoss(vm_.Wait(slot.object)));
    Require(vm_.ClearError(slot.object).ok());
    ++counts["failures"];
  }

  void Occasional() {
    Slot& slot = slots_[Draw() % kSlots];
    const auto callback = [&plant = plant_](const absl::Status&) { ++plant.callbacks; };
    const uint64_t choice = Draw() % 64;
    if (choice < 30) {
      Replace(slot);
    } else if (choice < 46) {
      Require(vm_.Submit(AnyStream(), {.writes = {plant_.tally}, .brief = true},
                         [&plant = plant_] { ++plant.tally_value; })
                  .ok());
      ++counts["steps on a shared object"];
    } else if (choice < 55) {
      Require((choice % 3 == 0   ? vm_.SubmitInferCallback(0, callback)
               : choice % 3 == 1 ? vm_.SubmitComputeCallback(0, callback)
                                 : vm_.OnReady({slot.object}, callback))
                  .ok());
      ++counts["callbacks"];
    } else if (choice < 59) {
      Require(vm_.SubmitBarrier().ok());
      ++counts["barriers"];
    } else if (choice < 61) {
      Require(vm_.WaitValue(slot.object).ok() && slot.value->cells == slot.serial.cells);
      ++counts["waits"];
    } else if (choice < 63) {
      const absl::StatusOr<Lease> lease = vm_.Acquire(slot.object, Access::kWrite);
      Require(lease.ok() && slot.value->cells == slot.serial.cells);
      ++slot.value->cells[0];
      ++slot.serial.cells[0];
      ++counts["leases"];
    } else if (Draw() % 4 == 0) {
      Fail(slot);
    }
  }

  void Phase(const Mixture& mixture) {
    uint64_t brief = 0, ranged = 0, ahead = 0;
    const Stream* stream = nullptr;
    for (uint64_t i = 0; i < kPhase; ++i) {
      if ((i & (mixture.stay - 1)) == 0) stream = &AnyStream();
      const uint64_t bits = Draw();
      const bool is_brief = (bits >> 16) % 16 < mixture.brief;
      const bool is_ranged = (bits >> 20) % 16 < mixture.ranged;
      Step(*stream, bits, is_brief, is_ranged);
      brief += is_brief;
      ranged += is_ranged;
      ahead += stream->looks_ahead();
      if ((bits >> 24) % 512 == 0) Occasional();
    }
    counts["brief steps"] += brief;
    counts["steps on ranges"] += ranged;
    counts["steps on a look-ahead stream or a pool"] += ahead;
  }

  Plant& plant_;
  Vm& vm_;
  uint64_t random_;
  std::array<Slot, kSlots> slots_;
};

bool MemoryIsFlat(const std::vector<double>& resident) {
  if (resident.size() < kSamples / 2) {
    fmt::print("  too few instructions to judge the memory\n");
    return false;
  }
  const auto warm = resident.begin() + kSamples / 5;
  const double early = *std::max_element(resident.begin(), warm);
  const double late = *std::max_element(warm, resident.end());
  fmt::print("  resident memory: at most {:.1f} MiB in the first fifth, and {:.1f} MiB after it\n",
             early, late);
  // A sanitizer keeps freed memory.
  return early > 0 && (kSanitized || late - early <= kMostGrowthMiB);
}

}  // namespace

bool SoakThreads(uint64_t seed, uint64_t instructions) {
  Plant plant;
  Vm& vm = *plant.vm;
  for (const int look_ahead : {0, 0, 0, 8}) {
    plant.streams.push_back(vm.NewStream(Device::Cpu(), {.look_ahead = look_ahead}).value());
  }
  plant.streams.push_back(vm.NewStream(Device::Cpu(1)).value());
  plant.streams.push_back(vm.NewPool(Device::Cpu(), {.workers = 3}).value());
  const auto start = std::chrono::steady_clock::now();
  std::deque<Producer> producers;
  {
    std::deque<std::jthread> threads;
    for (int i = 0; i < kProducers; ++i) {
      threads.emplace_back(&Producer::Run, &producers.emplace_back(plant, Stir(seed, i)),
                           instructions);
    }
  }
  const absl::Status status = vm.Synchronize();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  Counts counts;
  uint64_t checksum = 0;
  for (const Producer& producer : producers) {
    checksum += producer.checksum;
    for (const auto& [feature, count] : producer.counts) counts[feature] += count;
  }
  const Counters counters = vm.counters();
  fmt::print("threads: {} instructions from {} producers in {:.1f} s, {:.0f} ns each\n",
             counters.instructions, kProducers, time.count(),
             1e9 * time.count() / static_cast<double>(counters.instructions));
  for (const auto& [feature, count] : counts) fmt::print("{:>14} {}\n", count, feature);
  fmt::print("  checksum {:016x}, serially {:016x}\n", plant.checksum.load(), checksum);
  const uint64_t failures = counts["failures"];
  const std::pair<const char*, bool> checks[] = {
      {"the checksum", plant.checksum == checksum},
      {"a call's status or value", plant.wrong == 0},
      {"the count of instructions", counters.instructions >= instructions},
      {"the shared object", plant.tally_value == counts["steps on a shared object"]},
      {"the count of callbacks", plant.callbacks == counts["callbacks"]},
      {"the count of failures", counters.failed == failures && counters.skipped == failures},
      {"the last status", failures == 0 ? status.ok() : absl::IsDataLoss(status)},
      {"the count of objects", counters.live_objects == 1},
      {"the memory", MemoryIsFlat(plant.resident)}};
  for (const auto& [what, holds] : checks) {
    if (!holds) fmt::print("FAILED with seed {}: {}\n", seed, what);
  }
  return std::ranges::all_of(checks, [](const auto& check) { return check.second; });
}

}  // namespace eagervm::testing
