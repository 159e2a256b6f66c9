// What a PyTorch trace gives beyond operands: byte ranges, steps, host waits, groups, supplements.
#include <fmt/format.h>

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "support/catch.h"
#include "trace/reading.h"

namespace eagervm::testing {
namespace {

using trace::Access;
using trace::kNone;
using trace::Trace;
using trace::Use;
using Accesses = std::vector<Access>;
using Steps = std::vector<uint32_t>;

// Floats in storage 1.
Argument Strided(int offset, int elements, const std::string& shape, const std::string& strides) {
  return {fmt::format(R"([99,1,{},{},4,"cpu"])", offset, elements), "Tensor(float)", shape,
          strides};
}

Node Bare(int id, const std::string& name = "f", int thread = 1) {
  return {.id = id, .name = name, .schema = name + "() -> ()", .thread = thread};
}

Accesses RangesOf(const Node& node) {
  return ImportText(TraceText({node}), {.byte_ranges = true}).instructions.at(0).accesses;
}

Steps StepsOf(const Trace& trace) {
  Steps steps;
  steps.reserve(trace.instructions.size());
  for (const auto& instruction : trace.instructions) steps.push_back(instruction.step);
  return steps;
}

TEST_CASE("a tensor's range runs from its first element to its last, where that is known",
          "[trace]") {
  const auto read = [](const Argument& x) { return RangesOf({1, "f", "f(Tensor x) -> ()", {x}}); };
  const Accesses whole = {{0, Use::kRead}};
  CHECK(read(Strided(2, 6, "[2,3]", "[3,1]")) == Accesses{{0, Use::kRead, 8, 32}});
  CHECK(read(Strided(2, 6, "[2,3]", "[1,10]")) == Accesses{{0, Use::kRead, 8, 96}});
  CHECK(read(Strided(2, 6, "[2,3]", "[0,0]")) == Accesses{{0, Use::kRead, 8, 12}});
  CHECK(read(Strided(2, 1, "[]", "[]")) == Accesses{{0, Use::kRead, 8, 12}});
  CHECK(read(List({Strided(0, 2, "[2]", "[1]"), Strided(4, 2, "[2]", "[2]")})) ==
        Accesses{{0, Use::kRead, 0, 8}, {0, Use::kRead, 16, 28}});
  CHECK(read(Strided(2, 6, "[2,3]", "[3]")) == whole);
  CHECK(read(Strided(2, 6, "[2,3]", "[-3,1]")) == whole);
  CHECK(read(Strided(2, 7, "[2,3]", "[3,1]")) == whole);
  CHECK(read(Strided(2, 3, "[3]", "[18446744073709551615]")) == whole);

  const Node node = {1, "f", "f(Tensor x) -> ()", {Strided(2, 6, "[2,3]", "[1,10]")}};
  const Trace without_option = ImportText(TraceText({node}));
  CHECK(without_option.instructions.at(0).accesses == whole);
  CHECK(without_option.storage_bytes == std::vector<uint64_t>{96});
  const Trace without_strides = ImportText(FlatTraceText({node}), {.byte_ranges = true});
  CHECK(without_strides.instructions.at(0).accesses == whole);
  CheckOneWarning(without_strides, "the trace has no strides");
}

TEST_CASE("ranges cover all that an operator may touch", "[trace]") {
  const Argument low = Strided(0, 2, "[2]", "[1]");
  const Argument high = Strided(2, 2, "[2]", "[1]");
  CHECK(RangesOf({1, "copy_", "copy_(Tensor(a!) x, Tensor y) -> Tensor", {low, high}, {low}}) ==
        Accesses{{0, Use::kRead, 8, 16}, {0, Use::kWrite, 0, 8}});
  CHECK(RangesOf({1,
                  "resize_",
                  "resize_(Tensor(a!) x) -> Tensor",
                  {low},
                  {Strided(0, 9, "[9]", "[1]")}}) ==
        Accesses{{0, Use::kWrite, 0, 8}, {0, Use::kWrite, 0, 36}});
  CHECK(RangesOf({1, "f", "f() -> Tensor[]", {}, {List({low, high})}}) ==
        Accesses{{0, Use::kOverwrite}});
  CHECK(RangesOf({1, "slice", "slice(Tensor(a) x) -> Tensor", {low}, {high}}).empty());
  CHECK(RangesOf({1, "aten::as_strided_copy", "f(Tensor x) -> ()", {low}}) ==
        Accesses{{0, Use::kRead}});
  CHECK(RangesOf({.id = 1, .name = "k", .inputs = {low}, .backend = "triton"}) ==
        Accesses{{0, Use::kWrite}});
}

TEST_CASE("steps follow the profiler's labels, on every thread", "[trace]") {
  const Trace trace = ImportText(TraceText({Bare(1),
                                            Bare(3),
                                            Bare(4, "f", 2),
                                            {.id = 5, .name = "Optimizer.step#SGD.step"},
                                            Bare(6),
                                            {.id = 2, .name = "ProfilerStep#4"},
                                            Bare(8, "f", 2),
                                            {.id = 7, .name = "ProfilerStep#5"},
                                            Bare(10),
                                            {.id = 9, .name = "ProfilerStep#x"}}));
  CHECK(StepsOf(trace) == Steps{kNone, 4, 4, 4, 5, kNone});
}

TEST_CASE("without those labels, optimizers end steps", "[trace]") {
  const auto optimizer = [](int id) { return Node{.id = id, .name = "Optimizer.step#SGD.step"}; };
  // The first step has two optimizers in a row, and the second has one within another.
  const Trace trace =
      ImportText(TraceText({Bare(1), Bare(3), optimizer(2), Bare(5), optimizer(4), Bare(6, "f", 2),
                            Bare(9), optimizer(8), Bare(10), optimizer(7), Bare(11)}));
  CHECK(StepsOf(trace) == Steps{1, 1, 1, 2, 2, 2, 3});
  CHECK(StepsOf(ImportText(TraceText({Bare(1)}))) == Steps{kNone});
  CHECK(StepsOf(ImportFile(ExampleTrace("mlp_adam"))) == Steps(84, 1));
}

TEST_CASE("operators that hand a value to the host are marked", "[trace]") {
  for (const char* name : {"aten::item", "aten::_local_scalar_dense", "aten::is_nonzero"}) {
    const Trace trace = ImportText(TraceText({Bare(1, name), Bare(2, "aten::nonzero")}));
    CHECK(trace.instructions.at(0).host_wait);
    CHECK(!trace.instructions.at(1).host_wait);
  }
}

TEST_CASE("a collective has the group that a label within it names", "[trace]") {
  const Node named = {.id = 2,
                      .name = "record_param_comms",
                      .inputs = {{"33", "Int"}, {R"(["7","tensor"])", "Tuple[String,String]"}}};
  const std::string text = TraceText({named, Bare(1, "c10d::allreduce_"), Bare(3, "c10d::send")});
  const Trace trace = ImportText(text);
  CHECK(trace.names.at(trace.instructions.at(0).group) == "7");
  CHECK(trace.instructions.at(1).group == kNone);
  const Trace newer = ImportText(
      ReplaceAll(text, "\"attrs\": [", R"("attrs": [{"name": "pg_name", "value": "8"},)"));
  CHECK(newer.names.at(newer.instructions.at(0).group) == "8");
}

TEST_CASE("supplements are kept on request, once each", "[trace]") {
  const Argument indices = {R"([99,2,0,2,8,"cpu"])", "Tensor(long int)", "[2]", "[1]"};
  const Argument undefined = {R"([99,0,0,0,0,""])", "Tensor(nullptr (uninitialized))"};
  Node node = {1,
               "f",
               "f(Tensor self, Tensor?[] at, Tensor? bias, int[] dim, *, Scalar low=0, bool keep, "
               "str? mode, Generator? g) -> ()",
               {Strided(0, 6, "[2,3]", "[3,1]"),
                List({undefined, indices}),
                undefined,
                {"[0,1]", "GenericList[Int,Int]"},
                {R"("-inf")", "Double"},
                {"true", "Bool"},
                {R"("sum")", "String"},
                {R"("<None>")", "None"}}};
  const Node first = node;
  node.id = 2;
  const std::string text = TraceText({first, node, Bare(3)});
  CHECK(ImportText(text).supplements.empty());
  const Trace trace = ImportText(text, {.supplements = true});
  CHECK(trace.supplements ==
        std::vector<trace::Supplement>{{{{"self", "float", {2, 3}}, {"at[1]", "long int", {2}}},
                                        {{"dim", std::vector<int64_t>{0, 1}},
                                         {"low", -std::numeric_limits<double>::infinity()},
                                         {"keep", true},
                                         {"mode", std::string("sum")}}}});
  CHECK(trace.instructions.at(1).supplement == 0);
  CHECK(trace.instructions.at(2).supplement == kNone);
}

}  // namespace
}  // namespace eagervm::testing
