#include "tensor/program/assumptions.h"

#include <fmt/format.h>

#include "status_macros.h"

namespace eagervm::internal {
namespace {

struct Reading {
  const char* name;
  std::string text;
};

// This uses the public accessors, so a capture that runs this program takes on its assumptions.
Reading Read(const Tensor& tensor, Property property) {
  switch (property) {
    case Property::kDevice:
      return {"device", tensor.device().ToString()};
    case Property::kDType:
      return {"type", ToString(tensor.dtype())};
    case Property::kShape:
      return {"shape", ToString(tensor.shape())};
    case Property::kRank:
      return {"rank", std::to_string(tensor.rank())};
    case Property::kNumel:
      return {"number of elements", std::to_string(tensor.numel())};
    case Property::kStrides:
      return {"strides", ToString(tensor.strides())};
    case Property::kContiguity:
      return {"contiguity", tensor.is_contiguous() ? "contiguous" : "not contiguous"};
    case Property::kOffset:
      break;
  }
  return {"offset", std::to_string(tensor.offset())};
}

}  // namespace

void Assumptions::Add(int value, const Tensor& placeholder, Property property,
                      absl::Span<const Tensor> inputs) {
  num_inputs_ = static_cast<int>(inputs.size());
  const auto add = [this](int number, const Tensor& tensor, Property read) {
    const auto [entry, is_new] = texts_.try_emplace({number, read});
    if (is_new) entry->second = Read(tensor, read).text;
  };
  if (property != Property::kOffset) return add(value, placeholder, property);
  // A plan does not know a view's offset, but that follows from the inputs' layouts.
  if (std::exchange(has_offsets_, true)) return;
  for (int input = 0; input < num_inputs_; ++input) {
    using enum Property;
    for (const Property part : {kDType, kShape, kStrides, kOffset}) add(input, inputs[input], part);
  }
}

absl::Status Assumptions::Compare(int value, const Tensor& tensor, Property property,
                                  const std::string& assumed) const {
  EAGERVM_TRY(tensor.WaitMetadata());
  const Reading now = Read(tensor, property);
  if (now.text == assumed) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("the function depended on the {} of {}{} when it was captured, so that must be "
                  "{}, and it is {}",
                  now.name, value < num_inputs_ ? "input " : "%", value, assumed, now.text));
}

absl::Status Assumptions::Check(int value, const Tensor& tensor) const {
  for (auto entry = texts_.lower_bound({value, Property{}});
       entry != texts_.end() && entry->first.first == value; ++entry) {
    const Property property = entry->first.second;
    if (property != Property::kOffset) EAGERVM_TRY(Compare(value, tensor, property, entry->second));
  }
  return absl::OkStatus();
}

absl::Status Assumptions::CheckOffsets(absl::Span<const Tensor> inputs) const {
  for (int input = 0; has_offsets_ && input < num_inputs_; ++input) {
    EAGERVM_TRY(
        Compare(input, inputs[input], Property::kOffset, texts_.at({input, Property::kOffset})));
  }
  return absl::OkStatus();
}

}  // namespace eagervm::internal
