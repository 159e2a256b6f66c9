// What a captured function has learned about its placeholders. The function is not called again, so
// any number or branch that it took from a shape, a type or a device is fixed in the program, and
// the program is right only for inputs that would have told it the same.
#pragma once

#include <eagervm/tensor/tensor.h>

#include <map>
#include <string>
#include <utility>

namespace eagervm::internal {

class Assumptions {
 public:
  // The function has read `property` of `placeholder`, which stands for the program's `value`.
  // `inputs` are the placeholders of the program's inputs.
  void Add(int value, const Tensor& placeholder, Property property,
           absl::Span<const Tensor> inputs);

  // Refuses a `tensor` for `value` that differs in a property that was read, other than its offset.
  absl::Status Check(int value, const Tensor& tensor) const;
  // One plan serves inputs at any offset, so these are checked at every run.
  absl::Status CheckOffsets(absl::Span<const Tensor> inputs) const;

 private:
  absl::Status Compare(int value, const Tensor& tensor, Property property,
                       const std::string& assumed) const;

  std::map<std::pair<int, Property>, std::string> texts_;  // By value, as an error prints them.
  int num_inputs_ = 0;
  bool has_offsets_ = false;
};

}  // namespace eagervm::internal
