// Layouts and plans for a person to read.
#include <fmt/format.h>

#include "tensor/comm/communicator.h"
#include "tensor/global/geometry.h"

namespace eagervm::global {
namespace {

std::string Describe(const Box& box) {
  std::string text;
  for (size_t axis = 0; axis < box.shape.size(); ++axis) {
    text += fmt::format("{}{}:{}", axis > 0 ? ", " : "", box.begin[axis],
                        box.begin[axis] + box.shape[axis]);
  }
  return "[" + text + "]";
}

}  // namespace

std::string Layout::ToString() const {
  if (kind_ == Kind::kBroadcast) return "broadcast";
  return kind_ == Kind::kSplit ? fmt::format("split({})", axis_)
                               : fmt::format("partial({})", eagervm::ToString(reduce_type_));
}

std::string Distribution::ToString() const {
  return fmt::format("{} on {}", layout.ToString(), internal::Describe(placement));
}

const char* NameOf(Plan::Step::Kind kind) {
  constexpr const char* kNames[] = {"all_gather", "all_to_all", "all_reduce", "reduce_scatter",
                                    "reduce",     "broadcast",  "move"};
  return kNames[static_cast<size_t>(kind)];
}

std::string Plan::ToString() const {
  std::string text = fmt::format("{} {}\n", eagervm::ToString(shape), source.ToString());
  const Placement* before = &source.placement;
  for (const Step& step : steps) {
    const Placement& after = step.result.placement;
    const bool rooted = step.kind == Step::Kind::kReduce || step.kind == Step::Kind::kBroadcast;
    text +=
        fmt::format("{}{} to {}\n", NameOf(step.kind),
                    rooted ? " in " + internal::Describe(step.group) : "", step.result.ToString());
    for (const auto& [from, to, box] : step.moves) {
      text += fmt::format(
          "  {} {} {}{}\n", after[to].ToString(), (*before)[from] == after[to] ? "keeps" : "takes",
          Describe(box), (*before)[from] == after[to] ? "" : " from " + (*before)[from].ToString());
    }
    for (const Filler& filler : step.fillers) {
      text += fmt::format("  {} gets the identity{}\n", after[filler.to].ToString(),
                          filler.after < 0 ? "" : " after " + (*before)[filler.after].ToString());
    }
    before = &after;
  }
  return text;
}

}  // namespace eagervm::global
