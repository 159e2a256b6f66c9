// Random programs, and a serial model that says what each of their operations must observe. Nothing
// here uses the library.
#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace eagervm::testing {

// An object's value is this many cells. Ranges name the first ones; only the whole covers the last.
inline constexpr int kCells = 5;

// Stream 0 is the control stream, 7 and 8 look ahead, and the rest are pools.
inline constexpr int kStreams = 12;
constexpr bool IsDeviceStream(int stream) { return stream == 3 || stream == 4 || stream == 11; }
constexpr bool LooksAhead(int stream) { return stream >= 7; }
constexpr bool IsPool(int stream) { return stream >= 9; }

struct Part {
  bool whole() const { return end == kCells; }

  int object = 0;
  int begin = 0;
  int end = kCells;
};

struct Storage {
  std::array<uint64_t, kCells> cells = {};
  uint64_t shape = 0;
};
using Memory = std::vector<Storage>;

enum class Kind {
  kInstruction,
  kInferCallback,
  kComputeCallback,
  kBarrier,
  kLease,  // Its one part is in `reads`, `writes` or `overwrites`.
  kSynchronize,
  kSynchronizeStream,
  // Each of these has one part, in `reads`.
  kWait,
  kWaitValue,
  kWaitMetadata,
  kOnReady,
  kClearError,
  kDrop,
  // Only in a simulation.
  kCancel,
  kShutdown,
  kCancellingShutdown,
};

// The operations that an error may have begun at, by index. The specification leaves the choice
// open where several reach one object. Empty is no error.
using Origins = std::set<int>;
// Other origins: -1 less the status code.
inline constexpr int kNoError = -1;
inline constexpr int kCancelled = -2;
inline constexpr int kRefused = -10;

struct Expectation {
  bool infers = false;
  bool runs = false;
  uint64_t shapes = 0;  // What Shapes returns in the infer step.
  uint64_t value = 0;   // What Execute returns.
  Origins error;
  // Operations that must have finished, or been inferred, when this one runs.
  std::vector<int> follows;
};

struct Op {
  int index = 0;
  Kind kind = Kind::kInstruction;
  int stream = 0;
  std::vector<Part> reads, writes, overwrites, resolves, after;
  bool brief = false;
  bool on_caller = false;
  int priority = 0;
  bool has_infer = false;
  bool infer_fails = false;
  bool compute_fails = false;  // After it has written.
  uint64_t bytes = 0;

  // Only in a simulation.
  bool throws = false;     // Its failures are exceptions.
  bool planned = false;    // Neighbours that are planned form one Schedule.
  bool allocates = false;  // It waits for all earlier releases, in vain if it fails.
  bool defers = false;     // It takes a Completion.
  int hold = 0;            // For how many operations its Completion or lease is kept.
  // What a run found when it cancelled: that the step had not started.
  bool infer_cancelled = false;
  bool compute_cancelled = false;

  Expectation expected;
};

struct Program {
  int objects = 0;
  std::vector<Op> ops;
};

// Any of these may be left out, and the rest are still a program.
std::vector<Op> RandomOps(uint64_t seed, int length, bool simulated);
// Numbers `ops`, and then waits for each object that is left, and drops it.
Program Complete(std::vector<Op> ops);
// Sets each operation's `expected`.
void RunSerially(Program& program);
std::string Describe(const Op& op);

// An operation's work. Each returns a checksum of what it read.
uint64_t Shapes(const Op& op, const Memory& memory);
uint64_t Execute(const Op& op, Memory& memory);

}  // namespace eagervm::testing
