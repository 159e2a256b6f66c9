#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace eagervm::trace {

// What a PyTorch operator does to its arguments, going by its name and its schema, such as
// "aten::add_.Tensor(Tensor(a!) self, Tensor other, *, Scalar alpha=1) -> Tensor(a!)". Immutable.
class OperatorSchema {
 public:
  OperatorSchema(std::string_view name, std::string_view schema);

  // Whether a call changes its input at `position`. `is_false` says which inputs are `false`.
  bool Mutates(uint32_t position, const std::vector<bool>& is_false) const;

  // Whether the schema declares this many inputs. Any number fits a kernel without a schema.
  bool Fits(size_t inputs) const { return !has_schema_ || inputs == mutation_.size(); }

  // In place by name, but it changes only a tensor's description and touches no storage.
  bool metadata_only() const { return metadata_only_; }

  // Whether, given a sparse tensor, it returns the same memory under another id.
  bool views_sparse_tensor() const { return views_sparse_tensor_; }

  // Whether it touches only the elements that its tensors describe, not the rest of their storages.
  bool stays_within_arguments() const { return stays_within_arguments_; }

  // "arg3" for a position that the schema does not declare.
  std::string ParameterName(size_t position) const;

 private:
  enum class Mutation : uint8_t { kNever, kAlways, kWhenTraining };

  bool has_schema_;
  bool metadata_only_;
  bool views_sparse_tensor_;
  bool stays_within_arguments_;
  std::vector<std::string> names_;        // For each parameter.
  std::vector<Mutation> mutation_;        // For each parameter.
  std::vector<uint32_t> training_flags_;  // Positions of the inputs that can turn training off.
};

}  // namespace eagervm::trace
