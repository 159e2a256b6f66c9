// A program for one kind of inputs: its kernels with their arguments, their order, and its memory.
// Running steps share it, so it holds no tensor.
#pragma once

#include <eagervm/program/graph.h>

#include <map>

#include "tensor/comm/collective_call.h"
#include "tensor/program/operands.h"

namespace eagervm::internal {

// A run's objects are, in order: the operands' spans and the new buffers, which are the `regions`;
// and the `groups`' lanes.
struct ProgramPlan {
  struct Region {
    Stream only_stream() const { return shared ? Stream() : stream; }

    Stream stream = {};            // The first that uses it, if any does.
    std::vector<int> groups = {};  // Whose collectives use it.
    bool written = false;
    bool shared = false;  // With a peer, or among streams.
    // The rest is for a new buffer.
    DeviceState* device = nullptr;
    Allocator* allocator = nullptr;
    uint64_t bytes = 0;
  };
  struct Argument {
    int region;
    int64_t offset;  // In bytes.
  };
  struct Step {
    Name name;  // In a graph, with where it was captured.
    const KernelDef* kernel;
    size_t num_inputs;
    std::vector<int64_t> dims;
    std::vector<TensorView> views;  // Of `dims`, and without their data.
    std::vector<Argument> arguments;
    OwnedAttributes attributes;
    bool collective = false;
    int group = -1;  // For a collective with other ranks: its index among the `groups`.
    // For a random operator: its index among the `draws`. Its last attribute, the position, counts
    // from where that draw begins.
    int draw = -1;
  };
  // How many numbers a run takes from one generator.
  struct Draw {
    Generator generator;
    uint64_t count;
  };
  struct Result {
    int operand;  // Whose storage it is a view of, with an offset from the operand's. Or else -1.
    int region;
    Layout layout;
  };

  std::vector<Region> regions;

  std::vector<const GroupRoute*> groups;  // Those that have other ranks.
  std::vector<Step> steps;
  std::vector<Draw> draws;
  std::vector<Result> results;
  Schedule schedule;  // With a graph, of the one instruction that launches it.
  std::unique_ptr<DeviceGraph> graph;
  PlanSummary summary;
  absl::InlinedVector<Stream, 2> guards;  // The streams that were current when it was made.
  bool can_shrink = false;                // A plan with Reuse::kSerial might need less memory.
};

// Which of MemoryPlan's ways of placing values a plan uses.
enum class Reuse { kLikeEager, kSerial };

absl::StatusOr<std::shared_ptr<const ProgramPlan>> MakePlan(const ProgramData& program,
                                                            const RunOperands& operands,
                                                            const RunOptions& options, Reuse reuse);

}  // namespace eagervm::internal
