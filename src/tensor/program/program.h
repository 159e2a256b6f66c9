// A Program: the calls as the function made them, which say nothing of shapes or memory.
#pragma once

#include <eagervm/program.h>

#include <list>
#include <map>
#include <optional>

#include "mutex.h"
#include "tensor/comm/group_route.h"
#include "tensor/ops/recording.h"
#include "tensor/ops/signature.h"
#include "tensor/program/assumptions.h"

namespace eagervm::internal {

struct ProgramPlan;

// An operator's call, or a view. Values are numbered from 0, the inputs first.
struct Statement {
  const Operator* op = nullptr;
  ViewFn view = nullptr;
  std::vector<int> inputs = {};
  std::vector<int> outputs = {};
  OwnedAttributes attributes = {};
  std::optional<Device> device = {};
  std::optional<Generator> generator = {};
  uint64_t taken_directly = 0;  // From that generator before this call, and not by an operator.
  bool own_generator = false;   // It ended with the function, so each run starts it afresh.
  absl::InlinedVector<Stream, 2> guards = {};  // Those made within the function, innermost first.
  Site site = {};
};

// Thread-safe.
class PlanCache {
 public:
  using Key = absl::InlinedVector<int64_t, 64>;

  // Counts a hit or a miss. A key has only the ids of the current streams, and a new stream may
  // take a released one's id, so the plan must have been made for these very `guards`.
  std::shared_ptr<const ProgramPlan> Find(const Key& key, absl::Span<const Stream> guards);
  // Replaces the plan that the key has, if any.
  void Add(Key key, std::shared_ptr<const ProgramPlan> plan, size_t limit);
  PlanStats stats() const;

 private:
  using Plans = std::list<std::pair<Key, std::shared_ptr<const ProgramPlan>>>;

  mutable Mutex mutex_;
  Plans plans_ ABSL_GUARDED_BY(mutex_);  // The latest used first.
  std::map<absl::Span<const int64_t>, Plans::iterator> by_key_ ABSL_GUARDED_BY(mutex_);
  PlanStats stats_ ABSL_GUARDED_BY(mutex_);
};

struct ProgramData {
  static Program Make(std::shared_ptr<ProgramData> data) {
    Program program;
    program.data_ = std::move(data);
    return program;
  }
  static ProgramData* Of(const Program& program) { return program.data_.get(); }

  // Makes its calls through `sink`, with `operands` for its inputs and then its parameters.
  absl::StatusOr<Tensors> Replay(CallSink& sink, absl::Span<const Tensor> operands,
                                 bool keep) const;
  void FindOwnGenerators();                              // Once the function has returned.
  absl::Status Named(const absl::Status& status) const;  // Puts its name before an error.

  std::shared_ptr<Runtime> runtime;
  CaptureOptions options;
  int num_inputs = 0;
  int num_values = 0;
  std::vector<Statement> statements;
  Assumptions assumptions;
  CapturedCollectives collectives;
  std::vector<Tensor> parameters;
  std::vector<int> parameter_values;
  std::vector<int> output_values;
  std::vector<int> kept_values;
  std::vector<Tensor> kept;
  std::string text;
  PlanCache plans;
};

OperatorDef DeclareRunProgram();

}  // namespace eagervm::internal
