#include "vm/random_program.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <utility>

namespace eagervm::testing {
namespace {

uint64_t Mix(uint64_t sum, uint64_t value) {
  sum = (sum ^ value) * 0x9e3779b97f4a7c15 + 1;
  return sum ^ sum >> 29;
}

std::vector<Part> Join(std::vector<Part> parts, const std::vector<Part>& more) {
  parts.insert(parts.end(), more.begin(), more.end());
  return parts;
}
std::vector<Part> Inputs(const Op& op) { return Join(op.reads, op.writes); }
std::vector<Part> Outputs(const Op& op) {
  return Join(Join(op.writes, op.overwrites), op.resolves);
}

void Add(Origins& to, const Origins& more) { to.insert(more.begin(), more.end()); }

// Runs operations one at a time.
class Model {
 public:
  explicit Model(int objects) : memory_(objects), objects_(objects) {}

  void Apply(Op& op) {
    Expectation& expected = op.expected;
    if (stopped_ && op.kind != Kind::kDrop) {
      expected.error = {kRefused};
      return;
    }
    switch (op.kind) {
      case Kind::kInstruction:
        return Instruction(op);
      case Kind::kLease:
        return Lease(op);
      case Kind::kBarrier:
        before_barrier_ = Frontier();
        return;
      case Kind::kInferCallback:
        expected.follows = std::exchange(inferred_, {});
        expected.error = std::exchange(first_infer_, {});
        break;
      case Kind::kComputeCallback:
        expected.follows = Concatenated(Frontier(), callbacks_);
        expected.error = std::exchange(first_compute_, {});
        callbacks_.clear();
        break;
      case Kind::kSynchronize:
        expected.follows = Concatenated(Frontier(), callbacks_);
        expected.error = std::exchange(first_, {});
        break;
      case Kind::kSynchronizeStream:
        expected.follows = Concatenated(last_on_[op.stream],
                                        op.stream == 0 ? last_on_[kSources] : std::vector<int>());
        expected.error = std::exchange(first_on_[op.stream], {});
        break;
      case Kind::kWait:
      case Kind::kWaitValue:
      case Kind::kOnReady:
        expected.error = Poison(op.reads);
        ForCells(op.reads, [&](Cell& cell) {
          if (cell.writer >= 0) expected.follows.push_back(cell.writer);
          if (op.kind == Kind::kWait)
            expected.follows = Concatenated(expected.follows, cell.readers);
        });
        if (op.kind != Kind::kOnReady) expected.value = Execute(op, memory_);
        break;
      case Kind::kWaitMetadata:
        expected.error = objects_[op.reads[0].object].metadata_error;
        break;
      case Kind::kClearError:
        Heal(op.reads);
        return;
      case Kind::kDrop:
        ForCells(op.reads, [&](Cell& cell) {
          expected.follows = Concatenated(expected.follows, cell.readers);
        });
        expected.value = Execute(op, memory_);
        break;
      case Kind::kCancel:
        return;
      case Kind::kShutdown:
      case Kind::kCancellingShutdown:
        expected.follows = Concatenated(Frontier(), callbacks_);
        stopped_ = true;
        break;
    }
    expected.runs = true;
    if (op.kind == Kind::kInferCallback || op.kind == Kind::kComputeCallback) {
      callbacks_.push_back(op.index);
    }
  }

 private:
  static constexpr int kSources = kStreams;  // They overtake their stream, but not each other.

  struct Cell {
    Origins poison;
    int writer = -1;           // The last that ran.
    std::vector<int> readers;  // Since then.
  };
  struct Object {
    std::array<Cell, kCells> cells;
    bool written = false;
    Origins metadata_error;
  };

  static std::vector<int> Concatenated(std::vector<int> first, const std::vector<int>& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }

  // Where a stream keeps its order that is checked, so these stand for all.
  std::vector<int> Frontier() const {
    std::vector<int> all;
    for (const auto& last : last_on_) all.insert(all.end(), last.begin(), last.end());
    return all;
  }

  template <class F>
  void ForCells(const std::vector<Part>& parts, F visit) {
    for (const Part& part : parts) {
      for (int i = part.begin; i < part.end; ++i) visit(objects_[part.object].cells[i]);
    }
  }

  Origins Poison(const std::vector<Part>& parts) {
    Origins origins;
    ForCells(parts, [&](Cell& cell) { Add(origins, cell.poison); });
    return origins;
  }

  void Heal(const std::vector<Part>& parts) {
    ForCells(parts, [](Cell& cell) { cell.poison.clear(); });
    for (const Part& part : parts) objects_[part.object].metadata_error.clear();
  }

  void Report(const Op& op, Origins& first_of_phase, int origin, bool certain) {
    for (Origins* first : {&first_, &first_on_[op.stream], &first_of_phase}) {
      if (!first->empty() && first->erase(kNoError) == 0) continue;
      first->insert(origin);
      if (!certain) first->insert(kNoError);
    }
  }

  Origins Fail(const Op& op, Origins& first_of_phase) {
    Report(op, first_of_phase, op.index, /*certain=*/true);
    return {op.index};
  }

  void Run(Op& op) {
    op.expected.runs = true;
    op.expected.value = Execute(op, memory_);
    ForCells(op.reads, [&](Cell& cell) { cell.readers.push_back(op.index); });
    ForCells(Outputs(op), [&](Cell& cell) { cell = {{}, op.index, {}}; });
  }

  void Lease(Op& op) {
    op.expected.error = Poison(Inputs(op));
    if (!op.expected.error.empty()) return;
    Heal(op.overwrites);
    for (const Part& part : Outputs(op)) objects_[part.object].written = true;
    Run(op);
  }

  Origins Infer(Op& op) {
    Origins error;
    for (const Part& part : Inputs(op)) Add(error, objects_[part.object].metadata_error);
    if (error.empty() && op.infer_cancelled) error = {kCancelled};
    if (error.empty() && op.has_infer) {
      op.expected.infers = true;
      op.expected.shapes = Shapes(op, memory_);
      inferred_.push_back(op.index);
      if (op.infer_fails) error = Fail(op, first_infer_);
    }
    for (const Part& part : Outputs(op)) {
      Object& object = objects_[part.object];
      if (!object.written || !object.metadata_error.empty()) object.metadata_error = error;
      object.written = true;
    }
    return error;
  }

  void Instruction(Op& op) {
    const bool source =
        op.stream == 0 && Inputs(op).empty() && Outputs(op).empty() && op.after.empty();
    std::vector<int>& follows = op.expected.follows;
    std::vector<int>& last = last_on_[source ? kSources : op.stream];
    follows = LooksAhead(op.stream) ? before_barrier_ : Concatenated(before_barrier_, last);
    ForCells(op.after, [&](Cell& cell) {
      if (cell.writer >= 0) follows.push_back(cell.writer);
    });

    Origins error = Infer(op);
    if (error.empty()) error = Poison(Inputs(op));
    if (op.compute_cancelled) {
      // With an error it may have been skipped before the cancellation came.
      Report(op, first_compute_, kCancelled, /*certain=*/error.empty());
      error.insert(kCancelled);
    }
    if (error.empty()) {
      Run(op);
      if (!LooksAhead(op.stream)) last.clear();
      last.push_back(op.index);
      if (op.compute_fails) error = Fail(op, first_compute_);
    }
    ForCells(Outputs(op), [&](Cell& cell) { Add(cell.poison, error); });
    for (const Part& part : op.resolves) objects_[part.object].metadata_error = error;
  }

  Memory memory_;
  std::vector<Object> objects_;
  std::vector<int> inferred_, callbacks_, before_barrier_;
  std::array<std::vector<int>, kStreams + 1> last_on_;  // That ran; the last, if they keep order.
  // The failures that the next observer of each kind must report.
  Origins first_, first_infer_, first_compute_;
  std::array<Origins, kStreams> first_on_;
  bool stopped_ = false;
};

// Each program has its own mix, since some faults need a feature to be rare and others common.
class Generator {
 public:
  Generator(uint64_t seed, bool simulated) : random_(seed), simulated_(simulated) {
    for (int n = 2 + Below(8); objects_ < n;) live_.push_back(objects_++);
  }

  std::vector<Op> Ops(int length) {
    std::vector<Op> ops(length);
    for (Op& op : ops) op = Next();
    if (simulated_ && Percent(25)) {
      Op shutdown;
      shutdown.kind = Percent(50) ? Kind::kShutdown : Kind::kCancellingShutdown;
      ops.insert(ops.begin() + Below(length + 1), shutdown);
    }
    return ops;
  }

 private:
  Op Next() {
    Op op;
    if (simulated_ && Percent(cancels_)) {
      op.kind = Kind::kCancel;
      return op;
    }
    op.stream = (first_stream_ + Below(streams_)) % kStreams;
    if (Percent(others_)) {
      op.kind = static_cast<Kind>(1 + Below(static_cast<int>(Kind::kDrop)));
      const bool blocks = op.kind >= Kind::kLease && op.kind <= Kind::kWaitMetadata;
      if (blocks && !Percent(blocking_)) op.kind = Kind::kInstruction;
    }
    if (op.kind == Kind::kInstruction) {
      FillInstruction(op);
      if (simulated_) Vary(op);
    } else if (op.kind == Kind::kLease) {
      std::vector<Part>* list = std::array{&op.reads, &op.writes, &op.overwrites}[Below(3)];
      list->push_back(AnyPart(true));
      op.hold = Below(12);
    } else if (op.kind == Kind::kDrop) {
      op.reads = {{std::exchange(live_[Below(live_.size())], objects_)}};
      ++objects_;
    } else if (op.kind >= Kind::kWait) {
      op.reads = {AnyPart(true)};
    }
    return op;
  }

  int Below(size_t bound) { return static_cast<int>(random_() % bound); }
  bool Percent(int chance) { return Below(100) < chance; }
  int OneOf(std::initializer_list<int> values) { return values.begin()[Below(values.size())]; }

  Part AnyPart(bool may_be_range) {
    Part part = {live_[Below(live_.size())]};
    if (may_be_range && Percent(ranges_)) {
      part.begin = Below(kCells - 1);
      part.end = part.begin + 1 + Below(kCells - 1 - part.begin);
    }
    return part;
  }

  void FillInstruction(Op& op) {
    for (int n = Below(3); n > 0; --n) op.reads.push_back(AnyPart(true));
    if (Percent(35)) op.writes.push_back(AnyPart(true));
    while (Percent(35)) op.overwrites.push_back(AnyPart(true));
    if (Percent(resolves_)) op.resolves.push_back(AnyPart(false));
    if (Percent(15)) op.after.push_back(AnyPart(true));
    op.brief = Percent(brief_);
    op.on_caller = Percent(on_caller_);
    op.priority = IsPool(op.stream) && Percent(20) ? Below(4) - 1 : 0;
    op.has_infer = Percent(40);
    op.infer_fails = op.has_infer && Percent(failures_);
    op.compute_fails = Percent(failures_);
    op.bytes = Percent(10) ? Below(100) : 0;
  }

  void Vary(Op& op) {
    op.throws = (op.infer_fails || op.compute_fails) && Percent(25);
    if (op.stream == 0) return;
    planning_ = Percent(planning_ ? 75 : schedules_);
    if (planning_) {
      op.planned = true;
      op.has_infer = op.infer_fails = false;
      op.resolves = op.after = {};
      op.bytes = 0;
    }
    if (!op.brief && !op.on_caller && Percent(op.compute_fails ? 50 : 15)) {
      op.allocates = true;
    } else if (!op.planned && !op.throws && !IsDeviceStream(op.stream) && Percent(8)) {
      op.defers = true;
      op.hold = Below(12);
    }
  }

  std::mt19937_64 random_;
  const bool simulated_;
  const int first_stream_ = Below(kStreams);
  const int streams_ = OneOf({2, 3, kStreams, kStreams});
  const int others_ = OneOf({5, 20, 40});
  const int blocking_ = OneOf({5, 30, 100});
  const int ranges_ = OneOf({0, 30, 90});
  const int resolves_ = OneOf({0, 5, 25});
  const int brief_ = OneOf({0, 50, 95});
  const int on_caller_ = OneOf({0, 10, 50});
  const int failures_ = OneOf({0, 2, 8});
  const int cancels_ = OneOf({0, 0, 4});
  const int schedules_ = OneOf({0, 5, 25});
  bool planning_ = false;
  int objects_ = 0;
  std::vector<int> live_;
};

}  // namespace

std::vector<Op> RandomOps(uint64_t seed, int length, bool simulated) {
  return Generator(seed, simulated).Ops(length);
}

Program Complete(std::vector<Op> ops) {
  std::vector<bool> left;
  for (const Op& op : ops) {
    for (const auto* parts : {&op.reads, &op.writes, &op.overwrites, &op.resolves, &op.after}) {
      for (const Part& part : *parts) {
        if (part.object >= std::ssize(left)) left.resize(part.object + 1);
        left[part.object] = op.kind != Kind::kDrop;
      }
    }
  }
  const int objects = static_cast<int>(left.size());
  for (int object = 0; object < objects; ++object) {
    if (!left[object]) continue;
    for (const Kind kind : {Kind::kWait, Kind::kDrop}) {
      ops.emplace_back().kind = kind;
      ops.back().reads = {{object}};
    }
  }
  ops.emplace_back().kind = Kind::kSynchronize;
  for (int index = 0; Op & op : ops) op.index = index++;
  return {objects, std::move(ops)};
}

void RunSerially(Program& program) {
  Model model(program.objects);
  for (Op& op : program.ops) model.Apply(op);
}

std::string Describe(const Op& op) {
  constexpr const char* kKinds[] = {
      "instruction", "infer callback", "compute callback", "barrier",
      "lease",       "Synchronize",    "Synchronize",      "Wait",
      "WaitValue",   "WaitMetadata",   "OnReady",          "ClearError",
      "drop",        "CancelPending",  "Shutdown",         "cancelling Shutdown"};
  std::string text = kKinds[static_cast<int>(op.kind)];
  if (op.kind == Kind::kInstruction || op.kind == Kind::kSynchronizeStream) {
    text += fmt::format(" on stream {}", op.stream);
  }
  for (const auto& [use, parts] : {std::pair{" reads", &op.reads},
                                   {" writes", &op.writes},
                                   {" overwrites", &op.overwrites},
                                   {" resolves", &op.resolves},
                                   {" after", &op.after}}) {
    for (const Part& part : *parts) {
      text += fmt::format("{} o{}", op.kind < Kind::kWait ? use : "", part.object);
      if (!part.whole()) text += fmt::format("[{}:{}]", part.begin, part.end);
    }
  }
  for (const auto& [word, applies] : {std::pair{", brief", op.brief},
                                      {", on the caller", op.on_caller},
                                      {", planned", op.planned},
                                      {", infers", op.has_infer},
                                      {", infer fails", op.infer_fails},
                                      {", allocates", op.allocates},
                                      {", defers", op.defers},
                                      {", fails", op.compute_fails},
                                      {", throws", op.throws}}) {
    if (applies) text += word;
  }
  if (op.priority != 0) text += fmt::format(", priority {}", op.priority);
  if (op.hold != 0) text += fmt::format(", held for {}", op.hold);
  if (op.bytes != 0) text += fmt::format(", {} bytes", op.bytes);
  return text;
}

uint64_t Shapes(const Op& op, const Memory& memory) {
  uint64_t sum = 0;
  for (const Part& part : Inputs(op)) sum = Mix(sum, memory[part.object].shape);
  return sum;
}

uint64_t Execute(const Op& op, Memory& memory) {
  uint64_t sum = op.index;
  for (const Part& part : Inputs(op)) {
    for (int i = part.begin; i < part.end; ++i) sum = Mix(sum, memory[part.object].cells[i]);
  }
  for (const Part& part : Outputs(op)) {
    for (int i = part.begin; i < part.end; ++i) memory[part.object].cells[i] = Mix(sum, i);
  }
  for (const Part& part : op.resolves) memory[part.object].shape = sum;
  return sum;
}

}  // namespace eagervm::testing
