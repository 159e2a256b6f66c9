#include "replay/simulation.h"

#include <eagervm/eagervm.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "replay/submissions.h"
#include "status_macros.h"

namespace eagervm::replay {
namespace {

using Piece = trace::Job::Piece;

constexpr int kSimulatedInFlight = 1 << 24;  // The most that a Vm takes.

bool IsCallback(const trace::Instruction& each) {
  return each.kind == trace::Kind::kInferCallback || each.kind == trace::Kind::kComputeCallback;
}

// Every step hands over its Completion, which is used when the clock reaches the step's end.
class Simulator {
 public:
  Simulator(const trace::Job& job, const trace::Plan& plan) : job_(job), plan_(plan) {
    for (const trace::Job::Rank& rank : job.ranks()) times_.emplace_back(rank.weights.size());
  }

  absl::StatusOr<std::vector<std::vector<trace::Interval>>> Run() {
    if (job_.pieces().size() >= kSimulatedInFlight) {
      return absl::ResourceExhaustedError("a prediction takes at most 16 million instructions");
    }
    VmOptions options;
    options.max_in_flight = kSimulatedInFlight;
    options.simulation_seed = 0;
    EAGERVM_ASSIGN(const std::unique_ptr<Vm> vm, Vm::Create(std::move(options)));
    absl::Status status = SubmitAll(*vm);
    status.Update(Advance(*vm));
    // After an error, the Vm must not be left waiting for a collective that lacks a piece.
    abandoned_ = true;
    gathering_.clear();
    ending_.clear();
    EAGERVM_TRY(status);
    EAGERVM_TRY(vm->Synchronize());
    return std::move(times_);
  }

 private:
  struct Held {
    const Piece* piece;
    Completion completion;
  };

  absl::Status SubmitAll(Vm& vm) {
    std::vector<Submissions> submissions;
    submissions.reserve(job_.ranks().size());
    for (const trace::Job::Rank& rank : job_.ranks()) {
      submissions.emplace_back(vm, *rank.trace,
                               plan_.overlap ? Fences::kBarriers : Fences::kBarriersAndCollectives);
    }
    std::map<std::pair<uint32_t, int>, Stream> streams;
    const Piece* first = job_.pieces().data();  // Of the current collective.
    for (const Piece& piece : job_.pieces()) {
      if (&piece == first + first->together) first = &piece;
      if (IsCallback(job_.ranks()[piece.rank].trace->instructions[piece.index])) continue;
      const int number = plan_.stream_of[piece.rank][piece.index];
      Stream& stream = streams[{piece.rank, number}];
      if (!stream) {
        const int device = 2 * piece.rank + (number < plan_.streams ? 0 : 1);
        EAGERVM_ASSIGN(stream, vm.NewStream(Device::Cpu(device)));
      }
      EAGERVM_TRY(vm.Submit(stream, submissions[piece.rank][piece.index],
                            [this, &piece, first](Completion completion) {
                              if (!abandoned_) Start({&piece, std::move(completion)}, first);
                            }));
    }
    return absl::OkStatus();
  }

  void Start(Held held, const Piece* first) {
    const Piece& piece = *held.piece;
    times_[piece.rank][piece.index].start = now_;
    if (piece.together == 1) return Park(std::move(held));
    std::vector<Held>& arrived = gathering_[first];
    arrived.push_back(std::move(held));
    if (arrived.size() < piece.together) return;
    for (Held& each : arrived) Park(std::move(each));
    gathering_.erase(first);
  }

  void Park(Held held) {
    const Piece& piece = *held.piece;
    const double end = now_ + job_.ranks()[piece.rank].weights[piece.index];
    times_[piece.rank][piece.index].end = end;
    ending_.emplace(end, std::move(held.completion));
  }

  absl::Status Advance(Vm& vm) {
    while (true) {
      EAGERVM_TRY(vm.RunUntilIdle());
      if (ending_.empty()) return absl::OkStatus();
      now_ = ending_.begin()->first;
      while (!ending_.empty() && ending_.begin()->first <= now_) {
        ending_.extract(ending_.begin()).mapped().Finish();
      }
    }
  }

  const trace::Job& job_;
  const trace::Plan& plan_;
  double now_ = 0;
  bool abandoned_ = false;
  std::multimap<double, Completion> ending_;
  std::map<const Piece*, std::vector<Held>> gathering_;  // By a collective's first piece.
  std::vector<std::vector<trace::Interval>> times_;
};

// A callback cannot hold a Completion, and need not: it delays only other callbacks.
void PlaceCallbacks(const trace::Job::Rank& rank, std::span<trace::Interval> times) {
  trace::LastPredecessors predecessors(rank.order);
  for (size_t i = 0; i < times.size(); ++i) {
    if (!IsCallback(rank.trace->instructions[i])) continue;
    const uint32_t last = predecessors.Of(i, [&](uint32_t earlier) { return times[earlier].end; });
    if (last != trace::kNone) times[i].start = times[last].end;
    times[i].end = times[i].start + rank.weights[i];
  }
}

double ExposedCommunication(const trace::Trace& trace, std::span<const trace::Interval> times) {
  std::vector<trace::Interval> all, compute;
  for (size_t i = 0; i < times.size(); ++i) {
    if (trace.instructions[i].kind != trace::Kind::kInstruction) continue;
    all.push_back(times[i]);
    if (!trace.instructions[i].collective) compute.push_back(times[i]);
  }
  return trace::Covered(std::move(all)) - trace::Covered(std::move(compute));
}

}  // namespace

absl::StatusOr<Prediction> Simulate(const trace::Job& job, const trace::Plan& plan) {
  Prediction prediction;
  EAGERVM_ASSIGN(prediction.times, Simulator(job, plan).Run());
  for (size_t i = 0; i < job.ranks().size(); ++i) {
    const trace::Job::Rank& rank = job.ranks()[i];
    PlaceCallbacks(rank, prediction.times[i]);
    for (const trace::Interval& time : prediction.times[i]) {
      prediction.makespan = std::max(prediction.makespan, time.end);
    }
    if (job.groups() == 0) continue;
    prediction.exposed_communication = std::max(
        prediction.exposed_communication, ExposedCommunication(*rank.trace, prediction.times[i]));
  }
  return prediction;
}

}  // namespace eagervm::replay
