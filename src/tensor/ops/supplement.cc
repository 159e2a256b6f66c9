// What the profiler records of an operator's call.
#include <eagervm/supplement.h>
#include <fmt/format.h>

#include <string>
#include <utility>

#include "tensor/ops/layout.h"
#include "tensor/ops/sink.h"

namespace eagervm::internal {
namespace {

Name NameOf(DType type) { return kDTypeNames[static_cast<size_t>(type)]; }

// The destructor of a global may call operators after this thread's variables have been destroyed.
// It then gets a new Supplement, which lasts until the process ends.
Supplement& ThreadSupplement() {
  thread_local Supplement* supplement = nullptr;
  struct Owner {
    ~Owner() { delete std::exchange(supplement, nullptr); }
  };
  if (supplement == nullptr) {
    supplement = new Supplement;
    thread_local const Owner owner;
  }
  return *supplement;
}

// Replay expects every member of a group at each of its calls, so a send and its receive count as a
// group of their own.
Name GroupName(const OperatorDef& op, const OperatorArgs& args, const GroupInfo& group) {
  const auto end = [&](int attribute) {
    const int64_t index = args.attributes[attribute].AsInt();
    return group.members[index >= 0 ? index : group.local[0]].ToString();
  };
  if (op.name == "send") return fmt::format("{}>{}", end(2), end(1));
  if (op.name == "recv") return fmt::format("{}>{}", end(1), end(2));
  std::string text;
  for (const Member& member : group.members)
    text.append(text.empty() ? "" : ",").append(member.ToString());
  return text;
}

void AddValue(Supplement& supplement, Name name, const Attribute& value) {
  switch (value.type()) {
    case Attribute::Type::kBool:
      return supplement.AddAttribute(name, value.AsBool());
    case Attribute::Type::kInt:
      return supplement.AddAttribute(name, value.AsInt());
    case Attribute::Type::kNumber:
      return supplement.AddAttribute(name, value.AsNumber());
    case Attribute::Type::kDType:
      return supplement.AddAttribute(name, NameOf(value.AsDType()));
    case Attribute::Type::kName:
      return supplement.AddAttribute(name, value.AsName());
    case Attribute::Type::kInts:
      return supplement.AddAttribute(name, value.AsInts());
    case Attribute::Type::kReduceType:
      return supplement.AddAttribute(name, Name(ToString(value.AsReduceType())));
    case Attribute::Type::kGroup:
    case Attribute::Type::kProgram:
      return;
  }
}

}  // namespace

const Supplement* SupplementOf(const OperatorDef& op, const OperatorArgs& args) {
  Supplement& supplement = ThreadSupplement();
  supplement.Clear();
  for (size_t i = 0; i < args.inputs.size(); ++i) {
    // A collective's one input is a list.
    const Name name = op.inputs[op.pieces ? 0 : i].name;
    supplement.AddInput(name, NameOf(args.inputs[i].dtype), args.inputs[i].shape);
  }
  for (size_t i = 0; i < args.attributes.size(); ++i) {
    AddValue(supplement, op.attributes[i].name, args.attributes[i]);
  }
  if (op.pieces) supplement.MarkCollective(GroupName(op, args, args.attributes[0].AsGroup()));
  return &supplement;
}

}  // namespace eagervm::internal
