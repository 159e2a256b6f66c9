// Collects the tensors that an instruction uses. Every operator, collective and program run names
// its tensors through this, so each storage learns which streams have used it.
#pragma once

#include <absl/container/inlined_vector.h>

#include <array>
#include <vector>

#include "tensor/ops/storage.h"

namespace eagervm::internal {

// An Instruction's operand lists. With kNone the kernel gets the tensor and does not touch its
// elements.
enum class Use { kRead, kWrite, kOverwrite, kResolve, kNone };

class OperandBuilder {
 public:
  // The instruction runs on `stream`, which must outlive this.
  explicit OperandBuilder(const Stream& stream) : stream_(stream) {}
  // For a collective. A peer that is late may reach its memory even after the instruction has
  // ended, so no stream may reuse that memory, and the imports among it must be kept alive.
  static OperandBuilder ForCollective() { return OperandBuilder(kNoStream); }

  void Add(const Tensor& tensor, Use use) { Add(tensor, use, OperandOf(tensor)); }
  // The same, for a caller that has worked out the tensor's operand.
  void Add(const Tensor& tensor, Use use, ObjectRef operand) {
    Storage& storage = StorageOf(tensor);
    storage.NoteUse(stream_);

    if (!storage.As<Storage::Allocated>()) [[unlikely]]
      NoteOtherKind(tensor);
    Add(operand, use);
  }
  // Adds an operand that is not a tensor.
  void Add(ObjectRef operand, Use use) {
    if (use != Use::kNone) lists_[static_cast<size_t>(use)].push_back(operand);
  }

  // The result refers to this, and is valid until the next Add.
  Instruction Build(Name name) const { return {name, lists_[0], lists_[1], lists_[2], lists_[3]}; }

  bool has_unresolved() const { return unresolved_; }  // See IsUnresolved.
  // For a collective: the objects that put off the deleters of the imports that it uses.
  const std::vector<Object>& imports() const { return imports_; }

 private:
  static constexpr Stream kNoStream = {};

  [[gnu::noinline]] void NoteOtherKind(const Tensor& tensor) {
    unresolved_ |= IsUnresolved(tensor);
    if (const auto* imported = StorageOf(tensor).As<Storage::Imported>(); imported && !stream_) {
      Add(imports_.emplace_back(imported->object), Use::kRead);
    }
  }

  const Stream& stream_;

  std::array<absl::InlinedVector<ObjectRef, 4>, 4> lists_;  // By Use.
  std::vector<Object> imports_;
  bool unresolved_ = false;
};

}  // namespace eagervm::internal
