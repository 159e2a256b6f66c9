// Plans as values: nothing here runs.
#include "global/spread.h"
#include "support/rig.h"

namespace eagervm::testing {
namespace {

using global::Plan;
using global::PlanConversion;

// A member for each digit, which is its rank.
Members Ranks(std::string_view digits, Device device = {}) {
  Members members;
  for (const char digit : digits) members.push_back({digit - '0', device});
  return members;
}

Member Gpu(int rank, int index) { return {rank, Device::Cuda(index)}; }

// The kind of each step, and how many elements of an [8, 4] tensor move.
std::string Outline(const Distribution& from, const Distribution& to, const Dims& shape = {8, 4}) {
  const Plan plan = Must(PlanConversion(shape, from, to));
  const std::string text = plan.ToString();
  std::string outline;
  for (size_t at = text.find('\n') + 1; at < text.size(); at = text.find('\n', at) + 1) {
    if (text[at] != ' ') outline += text.substr(at, text.find(' ', at) + 1 - at);
  }
  return outline + std::to_string(plan.elements_moved());
}

// "taker<source", and then "filler:after" for each of the others.
std::string Roles(const Members& from, const Members& to, const std::vector<int>& machines) {
  const Plan plan = Must(PlanConversion({3}, {from, kWhole}, {to, kSum}, machines));
  std::string text;
  for (const Plan::Step& step : plan.steps) {
    for (const Plan::Move& move : step.moves) {
      text += std::to_string(move.to) + "<" + std::to_string(move.from);
    }
    for (const Plan::Filler& filler : step.fillers) {
      text += " " + std::to_string(filler.to) + ":" + std::to_string(filler.after);
    }
  }
  return text;
}

TEST_CASE("a plan over thousands of members has one move for each share", "[conversion-plans]") {
  constexpr int kCount = 5000;
  Members forwards;
  for (int rank = 0; rank < kCount; ++rank) forwards.push_back({rank, Device::Cpu()});
  const Members backwards(forwards.rbegin(), forwards.rend());
  const global::Layout rows = global::Layout::Split(0);
  for (const global::Layout from : {rows, kWhole}) {
    const Plan plan = Must(PlanConversion({kCount, 3}, {forwards, from}, {backwards, rows}));
    REQUIRE(plan.steps.size() == 1);
    CHECK(plan.steps[0].moves.size() == kCount);
    CHECK(plan.elements_moved() == (from == rows ? 3 * kCount : 0));
  }
}

TEST_CASE("a lone partial piece stays where it is, if the new placement has that member",
          "[conversion-plans]") {
  ExpectText(Outline({Ranks("1"), kSum}, {Ranks("01"), kSum}), "move 0");
  ExpectText(Outline({Ranks("01"), kSum}, {Ranks("21"), kSum}), "reduce move 32");
}

TEST_CASE("on one placement each conversion takes the cheapest collective, or none",
          "[conversion-plans]") {
  const auto outline = [](Layout from, Layout to) {
    return Outline({Ranks("0123"), from}, {Ranks("0123"), to});
  };
  for (const Layout layout : {kRows, kWhole, kSum}) ExpectText(outline(layout, layout), "0");
  ExpectText(outline(kColumns, Layout::Split(-1)), "0");
  ExpectText(outline(kRows, kColumns), "all_to_all 24");
  ExpectText(outline(kRows, kWhole), "all_gather 96");
  ExpectText(outline(kRows, kSum), "move 0");
  ExpectText(outline(kWhole, kRows), "move 0");
  ExpectText(outline(kWhole, kSum), "move 0");
  ExpectText(outline(kSum, kColumns), "reduce_scatter 96");
  ExpectText(outline(kSum, kWhole), "all_reduce 192");
  ExpectText(outline(kSum, Layout::Partial(ReduceType::kMax)), "reduce_scatter move 96");
}

TEST_CASE("between placements only what is missing moves", "[conversion-plans]") {
  const auto outline = [](std::string_view a, Layout from, std::string_view b, Layout to) {
    return Outline({Ranks(a), from}, {Ranks(b), to});
  };
  ExpectText(outline("012", kWhole, "21", kWhole), "move 0");
  ExpectText(outline("012", kWhole, "21", kColumns), "move 0");
  ExpectText(outline("01", kSum, "210", kSum), "move 0");
  ExpectText(outline("01", kRows, "210", kSum), "move 0");
  ExpectText(outline("0", kSum, "0", kRows), "move 0");
  ExpectText(outline("01", kRows, "02", kRows), "move 16");
  ExpectText(outline("01", kRows, "23", kColumns), "move 32");
  ExpectText(outline("01", kWhole, "23", kSum), "move 32");
  ExpectText(outline("0", kWhole, "0123", kWhole), "broadcast 96");
  ExpectText(outline("01", kRows, "10", kWhole), "all_gather move 32");
  ExpectText(outline("012", kSum, "1", kWhole), "reduce 64");
  ExpectText(outline("012", kSum, "01", kSum), "reduce 32");
  ExpectText(outline("01", kSum, "23", kRows), "reduce_scatter move 64");
  ExpectText(Outline({Ranks("01"), kSum}, {Ranks("23"), kWhole}, {0, 4}), "move 0");
}

TEST_CASE("a plan prints its steps, moves and fillers", "[conversion-plans]") {
  const auto text = [](const Dims& shape, const Distribution& from, const Distribution& to) {
    return Must(PlanConversion(shape, from, to)).ToString();
  };
  ExpectText(text({5, 2}, {Ranks("01"), kSum}, {Ranks("02"), kRows}),
             "[5, 2] partial(sum) on {0/cpu:0, 1/cpu:0}\n"
             "reduce_scatter to split(0) on {0/cpu:0, 1/cpu:0}\n"
             "move to split(0) on {0/cpu:0, 2/cpu:0}\n"
             "  0/cpu:0 keeps [0:3, 0:2]\n"
             "  2/cpu:0 takes [3:5, 0:2] from 1/cpu:0\n");
  ExpectText(text({3}, {Ranks("0"), kWhole}, {Ranks("01"), Layout::Partial(ReduceType::kMax)}),
             "[3] broadcast on {0/cpu:0}\n"
             "move to partial(max) on {0/cpu:0, 1/cpu:0}\n"
             "  0/cpu:0 keeps [0:3]\n"
             "  1/cpu:0 gets the identity after 0/cpu:0\n");
  ExpectText(text({}, {Ranks("01"), kSum}, {Ranks("1"), kWhole}),
             "[] partial(sum) on {0/cpu:0, 1/cpu:0}\n"
             "reduce in {1/cpu:0, 0/cpu:0} to broadcast on {1/cpu:0}\n");
}

TEST_CASE("the first shards of an uneven split get one more", "[conversion-plans]") {
  const auto sizes = [](int64_t rows) {
    std::vector<int64_t> all(4);
    const Plan plan = Must(PlanConversion({rows}, {Ranks("0"), kWhole}, {Ranks("0123"), kRows}));
    for (const Plan::Move& move : plan.steps.at(0).moves) all[move.to] = move.box.shape[0];
    return ToString(all);
  };
  ExpectText(sizes(5), "[2, 1, 1, 1]");
  ExpectText(sizes(2), "[1, 1, 0, 0]");
}

TEST_CASE("in broadcast to partial the nearest destination takes the data", "[conversion-plans]") {
  const std::vector<int> machines = {0, 0, 1, 1, 2};
  // The same GPU, then the same machine, then another.
  ExpectText(Roles({Gpu(0, 0)}, {Gpu(2, 0), Gpu(0, 1), Gpu(0, 0)}, machines), "2<0 0:0 1:0");
  ExpectText(Roles({Gpu(0, 0)}, {Gpu(2, 0), Gpu(1, 1)}, machines), "1<0 0:0");
  ExpectText(Roles({Gpu(0, 0)}, {Gpu(0, 1), Gpu(1, 0)}, machines), "1<0 0:0");
  // CPU to CPU on one machine is nearer than CPU to GPU.
  ExpectText(Roles({{0}}, {Gpu(0, 0), {1, Device::Cpu(3)}}, machines), "1<0 0:0");
  ExpectText(Roles({{0}}, {{2}, Gpu(1, 0)}, machines), "1<0 0:0");
  // Each filler follows its own nearest source.
  ExpectText(Roles({Gpu(0, 0), Gpu(2, 0)}, {Gpu(4, 0), Gpu(3, 1), Gpu(1, 1), Gpu(2, 0)}, machines),
             "3<1 0:0 1:1 2:0");
  // Ties go to the lowest index, among destinations and among sources.
  ExpectText(Roles(Ranks("01"), Ranks("432"), machines), "0<0 1:0 2:0");
  ExpectText(Roles({Gpu(0, 0), Gpu(0, 1)}, {Gpu(0, 3), Gpu(0, 2)}, machines), "0<0 1:0");
  ExpectText(Roles(Ranks("1"), Ranks("01"), machines), "0<0 1:0");
  // But a member that is itself a source needs no other.
  ExpectText(Roles(Ranks("01"), Ranks("10"), machines), "0<1 1:0");
}

TEST_CASE("a wrong conversion has no plan", "[conversion-plans]") {
  const auto refused = [](const Dims& shape, const Distribution& to, std::string_view part) {
    const Distribution from = {Ranks("0"), kWhole};
    for (const absl::Status& status : {PlanConversion(shape, from, to, {0, 0}).status(),
                                       PlanConversion(shape, to, from, {0, 0}).status()}) {
      ExpectCode(status, Code::kInvalidArgument);
      ExpectContains(std::string(status.message()), part);
    }
  };
  refused({2}, {{}, kWhole}, "at least one member");
  refused({2}, {Ranks("00"), kWhole}, "twice");
  refused({2}, {Ranks("01"), kColumns}, "axis");
  refused({}, {Ranks("01"), kRows}, "axis");
  refused({2}, {Ranks("2"), kWhole}, "no machine is given for rank 2");
  refused({-2}, {Ranks("1"), kWhole}, "");
}

}  // namespace
}  // namespace eagervm::testing
