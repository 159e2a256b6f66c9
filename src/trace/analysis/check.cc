#include "trace/analysis/check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "trace/text.h"

namespace eagervm::trace {
namespace {

// All that matters of a set of finished instructions to one that must follow them.
struct Latest {
  uint32_t start = kNone;
  uint32_t end = kNone;
  uint32_t end_elsewhere = kNone;  // Among those of another domain than `end`.
};

class Checker {
 public:
  explicit Checker(const Trace& trace) : trace_(trace) {
    FindDomains();
    CutStorages();
  }

  std::optional<Violation> Next(uint32_t index) {
    std::optional<Violation> violation = CheckTimes(index);
    if (!violation && times(index).start) violation = CheckStart(index);
    if (!violation) Remember(index);
    return violation;
  }

 private:
  static constexpr uint32_t kHostDomain = 0;

  // A node of a segment tree over one storage's cells. The arrays go by Access::writes().
  struct Node {
    Latest all[2];   // The accesses that cover it, and not its parent.
    Latest some[2];  // Those, and the ones of its descendants.
  };
  struct Cut {
    StorageId storage;
    uint64_t position;
    auto operator<=>(const Cut&) const = default;
  };

  const Times& times(uint32_t index) const { return trace_.instructions[index].times; }

  // Launches on one type of device form a domain, whose device orders them.
  void FindDomains() {
    std::map<std::string_view, uint32_t> types;
    domains_.reserve(trace_.instructions.size());
    for (const Instruction& each : trace_.instructions) {
      uint32_t& domain = domains_.emplace_back(kHostDomain);
      if (!each.launched || each.kind != Kind::kInstruction) continue;
      std::string_view stream;
      if (each.stream != kNone) stream = trace_.names[each.stream];
      const std::string_view type = stream.substr(0, stream.find_first_of(":/"));
      domain = types.try_emplace(type, types.size() + 1).first->second;
    }
  }

  // A storage's cells begin at 0 and wherever a range does: ranges that overlap share such a place.
  void CutStorages() {
    for (const Instruction& each : trace_.instructions) {
      for (const Access& access : each.accesses) {
        if (access.begin != 0) cuts_.push_back({access.storage, access.begin});
      }
    }
    std::ranges::sort(cuts_);
    cuts_.erase(std::unique(cuts_.begin(), cuts_.end()), cuts_.end());
    nodes_.resize(2 * cuts_.size() + trace_.num_storages);
  }

  // Calls visit(node, covered) on the nodes that `access` reaches, down to those that it covers.
  template <class Visit>
  void Walk(const Access& access, Visit visit) {
    if (access.begin >= access.end) return;
    const auto place = [&](StorageId storage, uint64_t position) -> size_t {
      return std::ranges::lower_bound(cuts_, Cut{storage, position}) - cuts_.begin();
    };
    const size_t base = place(access.storage, 0);
    const size_t first = access.begin == 0 ? 0 : place(access.storage, access.begin) - base + 1;
    const size_t last = place(access.storage, access.end) - base + 1;
    const auto descend = [&](const auto& self, size_t node, size_t low, size_t high) -> void {
      if (last <= low || high <= first) return;
      const bool covered = first <= low && high <= last;
      visit(nodes_[node], covered);
      if (covered) return;
      const size_t middle = (low + high) / 2;
      self(self, node + 1, low, middle);
      self(self, node + 2 * (middle - low), middle, high);
    };
    descend(descend, 2 * base + access.storage, 0, place(access.storage + 1, 0) - base + 1);
  }

  void KeepLater(uint32_t& kept, uint32_t other, std::optional<double> Times::* time) const {
    if (kept == kNone || *(times(other).*time) > *(times(kept).*time)) kept = other;
  }

  void Add(Latest& latest, uint32_t index) const {
    // A skipped one was never launched: its start is when it retired, perhaps after later launches.
    if (!trace_.instructions[index].skipped) KeepLater(latest.start, index, &Times::start);
    const uint32_t before = latest.end;
    KeepLater(latest.end, index, &Times::end);
    if (before == kNone || domains_[before] == domains_[index]) return;
    KeepLater(latest.end_elsewhere, latest.end == index ? before : index, &Times::end);
  }

  Violation Report(std::string_view rule, uint32_t index, const char* event, double time,
                   uint32_t earlier, const char* earlier_event, double earlier_time) const {
    return {rule, index, earlier, std::nullopt,
            fmt::format("{} {} at {} us, before {} {} at {} us", Describe(index), event, time,
                        Describe(earlier), earlier_event, earlier_time)};
  }

  std::string Describe(uint32_t index) const {
    constexpr const char* kKinds[] = {"instruction", "infer callback", "compute callback",
                                      "barrier"};
    const Instruction& each = trace_.instructions[index];
    return fmt::format("{} {} {}", kKinds[static_cast<size_t>(each.kind)], index + 1,
                       Excerpt(trace_.names[each.name]));
  }

  std::optional<Violation> StartsAfter(std::string_view rule, uint32_t index,
                                       uint32_t earlier) const {
    if (earlier == kNone || *times(index).start >= *times(earlier).end) return std::nullopt;
    return Report(rule, index, "starts", *times(index).start, earlier, "ends", *times(earlier).end);
  }

  std::optional<Violation> Follows(uint32_t index, const Latest& latest) const {
    if (latest.end == kNone) return std::nullopt;
    if (domains_[index] == kHostDomain || domains_[index] != domains_[latest.end]) {
      return StartsAfter("conflict", index, latest.end);
    }
    if (auto violation = StartsAfter("conflict", index, latest.end_elsewhere)) return violation;
    const Times& own = times(index);
    if (latest.start != kNone && *own.start < *times(latest.start).start) {
      return Report("conflict", index, "starts", *own.start, latest.start, "starts",
                    *times(latest.start).start);
    }
    if (const double end = *times(latest.end).end; own.end && *own.end < end) {
      return Report("conflict", index, "ends", *own.end, latest.end, "ends", end);
    }
    return std::nullopt;
  }

  std::optional<Violation> CheckTimes(uint32_t index) const {
    const Times& own = times(index);
    std::string fault;
    if (own.start && own.end && *own.end < *own.start) {
      fault = fmt::format("ends at {} us, before it starts at {} us", *own.end, *own.start);
    } else if (own.start && own.submit && *own.start < *own.submit) {
      fault =
          fmt::format("starts at {} us, before it is submitted at {} us", *own.start, *own.submit);
    }
    if (fault.empty()) return std::nullopt;
    return Violation{
        .rule = "times", .instruction = index, .message = Describe(index) + " " + fault};
  }

  std::optional<Violation> CheckConflicts(uint32_t index) {
    std::optional<Violation> violation;
    for (const Access& access : trace_.instructions[index].accesses) {
      Walk(access, [&](const Node& node, bool covered) {
        const Latest* const earlier = covered ? node.some : node.all;
        if (!violation) violation = Follows(index, earlier[1]);
        if (!violation && access.writes()) violation = Follows(index, earlier[0]);
      });
      if (!violation) continue;
      violation->storage = access.storage;
      violation->message += "; they conflict on " + Excerpt(trace_.StorageName(access.storage));
      break;
    }
    return violation;
  }

  std::optional<Violation> CheckStart(uint32_t index) {
    switch (trace_.instructions[index].kind) {
      case Kind::kInstruction:
        if (auto violation = StartsAfter("barrier", index, before_barrier_)) {
          violation->message += "; a barrier lies between them";
          return violation;
        }
        return CheckConflicts(index);
      case Kind::kComputeCallback:
        if (auto violation = StartsAfter("compute_callback", index, last_instruction_)) {
          return violation;
        }
        return StartsAfter("compute_callback", index, last_callback_);
      case Kind::kInferCallback:
        if (last_inferred_ != kNone && *times(index).start < *times(last_inferred_).infer) {
          return Report("infer_callback", index, "starts", *times(index).start, last_inferred_,
                        "is inferred", *times(last_inferred_).infer);
        }
        return StartsAfter("infer_callback", index, last_of_infer_phase_);
      case Kind::kBarrier:
        break;
    }
    return std::nullopt;
  }

  void Remember(uint32_t index) {
    const Instruction& each = trace_.instructions[index];
    if (each.kind == Kind::kBarrier) {
      before_barrier_ = last_instruction_;
      return;
    }
    if (each.times.infer) KeepLater(last_inferred_, index, &Times::infer);
    if (!each.times.start || !each.times.end) return;
    KeepLater(each.kind == Kind::kInstruction ? last_instruction_ : last_callback_, index,
              &Times::end);
    if (each.kind == Kind::kInferCallback) KeepLater(last_of_infer_phase_, index, &Times::end);
    for (const Access& access : each.accesses) {
      if (access.use == Use::kResolve) KeepLater(last_of_infer_phase_, index, &Times::end);
      if (access.use == Use::kAfter) continue;
      Walk(access, [&](Node& node, bool covered) {
        Add(node.some[access.writes()], index);
        if (covered) Add(node.all[access.writes()], index);
      });
    }
  }

  const Trace& trace_;
  std::vector<uint32_t> domains_;  // For each instruction.
  std::vector<Cut> cuts_;
  std::vector<Node> nodes_;  // Each storage's tree in turn, root first.

  // Of those so far, the one that ends (or is inferred) last.
  uint32_t last_instruction_ = kNone;
  uint32_t last_callback_ = kNone;
  uint32_t last_of_infer_phase_ = kNone;  // Infer callbacks, and instructions that resolve.
  uint32_t last_inferred_ = kNone;
  uint32_t before_barrier_ = kNone;
};

}  // namespace

CheckResult CheckOrder(const Trace& trace) {
  CheckResult result;
  Checker checker(trace);
  for (uint32_t i = 0; i < trace.instructions.size(); ++i) {
    if (!result.violation) result.violation = checker.Next(i);
    const Instruction& each = trace.instructions[i];
    if (each.kind == Kind::kBarrier) continue;
    if (each.times.start && each.times.end) {
      ++result.timed;
    } else if (result.untimed++ == 0) {
      result.first_untimed = i;
    }
  }
  return result;
}

}  // namespace eagervm::trace
