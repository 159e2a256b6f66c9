// A recorded program, independent of the format it was read from. Plain values. All text is
// untrusted: see text.h before printing it.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace eagervm::trace {

// Storages are numbered from 0 to Trace::num_storages - 1.
using StorageId = uint32_t;

enum class Use : uint8_t { kRead, kAfter, kWrite, kOverwrite, kResolve };

struct Access {
  static constexpr uint64_t kEnd = std::numeric_limits<uint64_t>::max();

  bool whole() const { return begin == 0 && end == kEnd; }
  bool writes() const { return use >= Use::kWrite; }
  bool operator==(const Access&) const = default;

  StorageId storage = 0;
  Use use = Use::kRead;
  uint64_t begin = 0;  // Never after `end`. An empty range touches nothing.
  uint64_t end = kEnd;
};

enum class Kind : uint8_t { kInstruction, kInferCallback, kComputeCallback, kBarrier };

// What was observed, in microseconds from Trace::origin_us.
struct Times {
  bool operator==(const Times&) const = default;

  std::optional<double> submit{};
  std::optional<double> dispatch{};  // The scheduler took it in.
  std::optional<double> infer{};     // Its infer step ended.
  // If it was `launched`, these are when its launch began and when the host saw it complete.
  std::optional<double> start{};
  std::optional<double> end{};
  std::optional<double> device_start{};
  std::optional<double> device_end{};
};

// What an operator was called with.
struct Supplement {
  struct Input {
    bool operator==(const Input&) const = default;

    std::string name;
    std::string dtype;
    std::vector<int64_t> shape;
  };
  struct Attribute {
    bool operator==(const Attribute&) const = default;

    std::string name;
    std::variant<bool, int64_t, double, std::string, std::vector<int64_t>> value;
  };
  bool operator==(const Supplement&) const = default;

  std::vector<Input> inputs;
  std::vector<Attribute> attributes;
};

inline constexpr uint32_t kNone = std::numeric_limits<uint32_t>::max();

struct Instruction {
  uint32_t name = 0;  // Index into Trace::names.
  Kind kind = Kind::kInstruction;
  bool collective = false;
  bool brief = false;
  bool launched = false;   // On a device whose work completes later than its launch.
  bool skipped = false;    // Its step did not run.
  bool host_wait = false;  // The host reads its result at once, as `.item()` does.
  // Indices into Trace::names, or kNone.
  uint32_t stream = kNone;      // "cpu:0/1", or "control".
  uint32_t group = kNone;       // Of a collective.
  uint32_t site = kNone;        // "file:line"
  uint32_t error = kNone;       // The status code with which its step failed.
  uint32_t peer = kNone;        // Not an index: the rank at the other end of a send or a receive.
  uint32_t supplement = kNone;  // Index into Trace::supplements.
  uint32_t step = kNone;        // The training step, as the trace numbers them.
  // A storage may appear several times; the accesses merge.
  std::vector<Access> accesses{};
  std::optional<double> duration_us{};
  Times times{};
};

// A stretch of a thread's time.
struct Span {
  // A range is the embedder's own, from RecordEvent or RecordStep.
  enum class Role : uint8_t { kRange, kWait, kLease };

  std::string name;
  std::string detail;
  int64_t thread = 0;
  double start_us = 0;
  double end_us = 0;
  Role role = Role::kRange;
};

struct CounterSample {
  uint32_t name = 0;  // Index into Trace::names. Those of bytes in use begin with "memory".
  double time_us = 0;
  int64_t value = 0;
};

// These storages stand for no memory. They only carry an order, and so keep it in a converted
// trace.
inline constexpr std::string_view kHostStorage = "<host>";  // What the host has read back.
// The tensors that PyTorch left out of a long list, and those of work outside any operator.
inline constexpr std::string_view kUnlistedStorage = "<unlisted>";

struct Trace {
  std::string format;  // For a person: the kind of file and its version.
  std::vector<std::string> names;
  std::vector<Instruction> instructions;  // In submission order.
  std::vector<Supplement> supplements;
  std::vector<Span> spans;
  std::vector<CounterSample> counters;

  uint32_t num_storages = 0;
  // For each storage. A size that is not known is 0.
  std::vector<uint64_t> storage_bytes;
  std::vector<std::string> storage_names;  // Empty if they have none: see StorageName.

  std::optional<int> rank;
  std::optional<int64_t> origin_us;  // Since 1970.
  uint64_t dropped = 0;              // Records for which the profiler had no room.
  // Device time of the profile that belongs to no instruction. Set if a profile gave durations.
  std::optional<double> unattributed_device_us;
  std::vector<std::string> warnings;  // One printable line for each kind of repair or doubt.

  std::string StorageName(StorageId storage) const {
    return storage < storage_names.size() ? storage_names[storage] : "s" + std::to_string(storage);
  }

  std::optional<StorageId> FindStorage(std::string_view name) const {
    for (StorageId storage = 0; storage < storage_names.size(); ++storage) {
      if (storage_names[storage] == name) return storage;
    }
    return std::nullopt;
  }

  StorageId AddStorage(std::string_view name) {
    while (storage_names.size() < num_storages) {
      storage_names.push_back(StorageName(storage_names.size()));
    }
    storage_names.emplace_back(name);
    storage_bytes.resize(num_storages + 1);
    return num_storages++;
  }
};

}  // namespace eagervm::trace
