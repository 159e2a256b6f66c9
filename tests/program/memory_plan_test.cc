// MemoryPlan by itself, on random values and streams.
#include "tensor/program/memory_plan.h"

#include <algorithm>
#include <bitset>
#include <functional>
#include <random>
#include <set>
#include <utility>

#include "tensor/lab.h"

namespace eagervm::testing {
namespace {

using internal::MemoryPlan;
using Value = MemoryPlan::Value;

constexpr int kLength = 1000, kGroups = 2;

// Instruction i writes value i, and may read recent ones.
class RandomCase {
 public:
  RandomCase(unsigned seed, Vm& vm, absl::Span<const Stream> streams) : random_(seed) {
    std::vector<ScheduledInstruction> instructions;
    instructions.reserve(kLength);
    for (int i = 0; i < kLength; ++i) {
      lanes_.push_back(Below(streams.size()));
      ScheduledInstruction instruction = {"write", streams[lanes_[i]], {{i, Access::kOverwrite}}};
      if (i > 0 && Below(4) != 0) {
        const int input = i - 1 - Below(std::min(i, 20));
        instruction.operands.push_back({input, Access::kRead});
        plan_.values[input].uses.push_back(i);
      }
      instructions.push_back(std::move(instruction));
      plan_.values.push_back(NewValue(i));
    }
    const Schedule order = vm.NewSchedule(kLength, instructions).value();
    std::vector<int> latest(streams.size(), -1);
    for (int i = 0; i < kLength; ++i) {
      const auto follow = [&](int earlier) { (follows_[i] |= follows_[earlier]).set(earlier); };
      if (const int before = std::exchange(latest[lanes_[i]], i); before >= 0) follow(before);
      for (const int wait : order.waits(i)) follow(wait);
    }
    plan_.Place(order, lanes_);
  }

  std::string FirstFault() const;
  int Sharing() const {  // How many values begin where another does.
    std::set<std::pair<int, uint64_t>> places;
    for (const Value& value : plan_.values) places.emplace(value.buffer, value.offset);
    return kLength - static_cast<int>(places.size());
  }

 private:
  int Below(size_t end) { return static_cast<int>(random_() % end); }
  Value NewValue(int writer) {
    const int pool = Below(8) == 0 ? 1 : 0;
    const uint64_t bytes = Below(Below(6) == 0 ? 20000 : 300);
    Value value = {pool, bytes, Below(40) == 0, {writer}};
    value.alignment = pool == 0 ? 64 : 256;
    for (int group = 0; group < kGroups; ++group) {
      value.last_lent.push_back(Below(10) == 0 ? writer : -1);
      value.skipped_by.push_back(Below(2) == 0 ? writer : -1);
    }
    skipped_by_.push_back(value.skipped_by);
    return value;
  }
  bool MayShare(int first, int second) const {
    const Value& value = plan_.values[first];
    return !value.output &&
           std::ranges::all_of(value.uses, [&](int use) { return follows_[second].test(use); }) &&
           std::ranges::equal(value.last_lent, skipped_by_[second], std::less_equal());
  }

  std::mt19937 random_;
  MemoryPlan plan_;
  std::vector<int> lanes_;
  std::vector<MemoryPlan::ByGroup> skipped_by_;  // As given, since placing changes them.
  std::vector<std::bitset<kLength>> follows_ = std::vector<std::bitset<kLength>>(kLength);
};

std::string RandomCase::FirstFault() const {
  const auto end_of = [](const Value& value) {
    return value.offset + std::max<uint64_t>(value.bytes, 1);
  };
  for (int i = 0; i < kLength; ++i) {
    const Value& value = plan_.values[i];
    const MemoryPlan::Buffer& buffer = plan_.buffers.at(value.buffer);
    const std::string name = "value " + std::to_string(i);
    if (end_of(value) > (std::max<uint64_t>(buffer.bytes, 1) + 63) / 64 * 64)
      return name + " ends outside its buffer";
    if (value.offset % value.alignment != 0) return name + " is not aligned";
    if (buffer.pool != value.pool) return name + " is in another pool";
    for (const int use : value.uses) {
      if (buffer.lane != MemoryPlan::kManyLanes && buffer.lane != lanes_[use])
        return name + " is in another lane's buffer";
    }
    for (int later = i + 1; later < kLength; ++later) {
      const Value& other = plan_.values[later];
      if (other.buffer == value.buffer && other.offset < end_of(value) &&
          value.offset < end_of(other) && !MayShare(i, later)) {
        return name + " overlaps value " + std::to_string(later);
      }
    }
  }
  return "";
}

// With many streams, far more gaps pile up than the search for one looks at.
TEST_CASE("values lie inside their buffers, and share space only in order", "[plans]") {
  const Lab lab;
  std::vector<Stream> streams(40);
  for (Stream& stream : streams) stream = lab.vm.NewStream(Device::Cpu()).value();
  for (unsigned seed = 0; seed < 25; ++seed) {
    for (const size_t count : {1, 3, 12, 40}) {
      CAPTURE(seed, count);
      const RandomCase example(seed, lab.vm, absl::MakeSpan(streams).first(count));
      ExpectText(example.FirstFault(), "");
      CHECK(example.Sharing() > 0);
    }
  }
}

}  // namespace
}  // namespace eagervm::testing
