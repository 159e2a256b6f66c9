// The compute step of an operator's instruction, and what it shares with a call that waits.
#pragma once

#include <eagervm/object.h>

#include "operator.h"
#include "runtime.h"

namespace eagervm::pytorch {

struct Step {
  void operator()();

  const Operator* op;
  std::shared_ptr<Plan> plan;
  int threads;
  c10::Stack stack;  // The kernel's arguments.
  // The memory for each tensor among the results. It is null if that tensor is an argument.
  c10::SmallVector<c10::Storage, 2> results = {};
  c10::SmallVector<ObjectRef, 1> kept = {};  // See Failure.
  // One of these has no memory if the operator that was to fill it has failed.
  c10::SmallVector<c10::Storage, 1> overwritten = {};
  uint64_t order = NextOrder();
};

// Runs the kernel, and adds the operator's name to its exception.
void RunAndTime(const Operator& op, c10::Stack& stack, int threads, Plan& plan);
bool OwnsItsMemory(const at::Tensor& result);

template <class F>
void ForEachTensor(const c10::IValue& value, const F& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) ForEachTensor(element, visit);
  }
}

// Replaces each tensor in `value`. A list that others share is copied first.
template <class F>
void MapTensors(c10::IValue& value, const F& map) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = map(value.toTensor());
  } else if (value.isList()) {
    c10::impl::GenericList list = std::move(value).toList();
    if (list.use_count() != 1) list = list.copy();
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue element = list.extract(i);
      MapTensors(element, map);
      list.set(i, std::move(element));
    }
    value = list;
  }
}

}  // namespace eagervm::pytorch
