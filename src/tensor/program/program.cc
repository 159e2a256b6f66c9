#include "tensor/program/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "reworded.h"
#include "status_macros.h"
#include "tensor/program/plan.h"

namespace eagervm {
namespace internal {

std::shared_ptr<const ProgramPlan> PlanCache::Find(const Key& key,
                                                   absl::Span<const Stream> guards) {
  const Lock lock(mutex_);
  auto found = plans_.begin();  // The usual run is like the last one.
  if (found != plans_.end() && found->first != key) {
    const auto entry = by_key_.find(key);
    found = entry != by_key_.end() ? entry->second : plans_.end();
  }
  const bool hit = found != plans_.end() && std::ranges::equal(found->second->guards, guards);
  ++(hit ? stats_.hits : stats_.misses);
  if (!hit) return nullptr;
  plans_.splice(plans_.begin(), plans_, found);
  return found->second;
}

void PlanCache::Add(Key key, std::shared_ptr<const ProgramPlan> plan, size_t limit) {
  // What is left in this is destroyed outside the lock, since a graph may be slow to destroy.
  Plans outside;
  outside.emplace_back(std::move(key), std::move(plan));
  const Lock lock(mutex_);
  const auto [entry, is_new] = by_key_.emplace(outside.front().first, outside.begin());
  if (!is_new) {
    entry->second->second.swap(outside.front().second);
    plans_.splice(plans_.begin(), plans_, entry->second);
    return;
  }
  plans_.splice(plans_.begin(), outside);
  if (plans_.size() > limit) {
    by_key_.erase(plans_.back().first);
    outside.splice(outside.end(), plans_, std::prev(plans_.end()));
  }
  stats_.plans = plans_.size();
}

PlanStats PlanCache::stats() const {
  const Lock lock(mutex_);
  return stats_;
}

absl::Status ProgramData::Named(const absl::Status& status) const {
  if (status.ok()) return status;
  return Reworded(status,
                  fmt::format("{}: {}", options.name.view(), std::string(status.message())));
}

// A generator that only the statements hold was the function's own, and another call of the
// function would have made a new one.
void ProgramData::FindOwnGenerators() {
  std::map<const void*, int64_t> holders;
  for (const Statement& statement : statements) {
    if (statement.generator) ++holders[statement.generator->position_.get()];
  }
  for (Statement& statement : statements) {
    if (!statement.generator) continue;
    const auto& position = statement.generator->position_;
    statement.own_generator = position.use_count() == holders[position.get()];
  }
}

absl::StatusOr<Tensors> ProgramData::Replay(CallSink& sink, absl::Span<const Tensor> operands,
                                            bool keep) const {
  std::vector<Tensor> values(num_values);
  // For each of the function's own generators: this run's, and how much it has taken directly.
  std::map<const void*, std::pair<Generator, uint64_t>> restarted;
  const auto define = [&](int value, Tensor tensor) {
    values[value] = std::move(tensor);
    return assumptions.Check(value, values[value]);
  };
  for (int i = 0; i < num_inputs; ++i) EAGERVM_TRY(define(i, operands[i]));
  for (size_t i = 0; i < parameters.size(); ++i)
    values[parameter_values[i]] = operands[num_inputs + i];
  for (const Statement& statement : statements) {
    if (statement.view) {
      EAGERVM_ASSIGN(Tensor view, statement.view(values[statement.inputs[0]]));
      EAGERVM_TRY(define(statement.outputs[0], std::move(view)));
      continue;
    }
    std::deque<RuntimeStreamGuard> guards;
    for (size_t i = statement.guards.size(); i-- > 0;)
      guards.emplace_back(*runtime, statement.guards[i]);
    std::vector<TensorArg> inputs;
    inputs.reserve(statement.inputs.size());
    for (const int value : statement.inputs) inputs.emplace_back(values[value]);
    std::vector<NamedAttribute> attributes;
    for (const Attribute& value : statement.attributes.get()) {
      attributes.push_back({statement.op->def.attributes[attributes.size()].name.view(), value});
    }
    std::optional<Generator> generator = statement.generator;
    if (statement.own_generator) {
      auto& [fresh, taken] =
          restarted.try_emplace(generator->position_.get(), Generator(generator->seed()), 0)
              .first->second;
      fresh.Take(statement.taken_directly - std::exchange(taken, statement.taken_directly));
      generator = fresh;
    }
    Tensors outputs;
    const absl::Status status = sink.Call(
        *statement.op, {inputs, attributes, statement.device, generator ? &*generator : nullptr},
        statement.site, outputs);
    if (!status.ok()) {
      return Reworded(status, fmt::format("{} (captured at {}:{})", std::string(status.message()),
                                          statement.site.file, statement.site.line));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      EAGERVM_TRY(define(statement.outputs[i], std::move(outputs[i])));
    }
  }
  Tensors results;
  for (const int value : output_values) results.push_back(values[value]);
  for (size_t i = 0; keep && i < kept_values.size(); ++i) results.push_back(values[kept_values[i]]);
  return results;
}

}  // namespace internal

int Program::num_inputs() const { return data_ ? data_->num_inputs : 0; }
int Program::num_outputs() const {
  return data_ ? static_cast<int>(data_->output_values.size()) : 0;
}

absl::Span<const Tensor> Program::parameters() const {
  return data_ ? absl::MakeConstSpan(data_->parameters) : absl::Span<const Tensor>();
}

absl::Span<const Tensor> Program::kept() const {
  return data_ ? absl::MakeConstSpan(data_->kept) : absl::Span<const Tensor>();
}

std::string Program::ToString() const { return data_ ? data_->text : "no program\n"; }
PlanStats Program::plan_stats() const { return data_ ? data_->plans.stats() : PlanStats(); }

}  // namespace eagervm
