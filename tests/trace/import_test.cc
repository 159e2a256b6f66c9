// The rules that turn operators into instructions, storages and dependencies.
#include <set>
#include <string>
#include <vector>

#include "support/catch.h"
#include "trace/dependencies.h"
#include "trace/files.h"
#include "trace/reading.h"

namespace eagervm::testing {
namespace {

using trace::Dependencies;
using trace::Dependency;
using trace::Hazard;
using trace::Trace;

Trace Import(const std::vector<Node>& nodes) {
  return ImportFile(TempFile(TraceText(nodes)).path());
}

// Each instruction as "reads>writes", with storage 0 as a, 1 as b and so on. An instruction numbers
// the storages that it is the first to name in order of their ids in the file.
Strings Operands(const Trace& trace) {
  Strings all;
  for (const trace::Instruction& instruction : trace.instructions) {
    std::string& text = all.emplace_back();
    for (const bool writes : {false, true}) {
      std::set<char> letters;
      for (const trace::Access& access : instruction.accesses) {
        if (access.writes() != writes) continue;
        CHECK(letters.insert(static_cast<char>('a' + access.storage)).second);
      }
      if (writes) text += '>';
      text.append(letters.begin(), letters.end());
    }
  }
  return all;
}

std::string OperandsOf(const std::string& name, const std::string& parameters,
                       const std::vector<Argument>& inputs,
                       const std::vector<Argument>& outputs = {}) {
  const Trace trace =
      Import({{1, name, name + "(" + parameters + ") -> (Tensor(a!), int)", inputs, outputs}});
  CHECK(trace.warnings.empty());
  return Operands(trace).at(0);
}

Strings Names(const Trace& trace) {
  Strings names;
  for (const auto& instruction : trace.instructions) names.push_back(trace.names[instruction.name]);
  return names;
}

Node Call(int id, const std::string& name, int thread = 1) {
  return {.id = id, .name = name, .schema = name + "() -> ()", .thread = thread};
}

Node Neg(int id, const Argument& in, const Argument& out) {
  return {id, "aten::neg", "aten::neg(Tensor self) -> Tensor", {in}, {out}};
}

Argument Undefined() { return {R"([99,0,0,0,0,""])", "Tensor(nullptr (uninitialized))"}; }

Argument Sparse(int id, const std::string& shape = "[4,4]") {
  return {"[" + std::to_string(id) + R"(,0,0,0,0,""])", "Tensor(float)", shape, "[0,0]"};
}

TEST_CASE("a recorded trace gives the operands and dependencies of its source code", "[trace]") {
  // c = a + b; v = c.view(16); s = v.narrow(0, 0, 8); d = c * b; s.relu_(); mm(c, a, out=e);
  // f = -b; a.add_(f); t = e.t(); g = t + d
  const Trace trace = ImportFile(EAGERVM_SOURCE_ROOT "/docs/examples/traces/tiny_views.et.json.gz");
  CHECK(Operands(trace) ==
        Strings{"ab>c", ">", ">", "bc>d", ">c", "ac>e", "b>f", "f>a", ">", "de>g"});
  CHECK(trace.warnings.empty());

  const Dependencies dependencies(trace);
  const auto of = [&](size_t i) { return dependencies.of(i); };
  CHECK(of(3) == std::vector<Dependency>{{0, 2, Hazard::kReadAfterWrite}});
  CHECK(of(4) ==
        std::vector<Dependency>{{0, 2, Hazard::kWriteAfterWrite}, {3, 2, Hazard::kWriteAfterRead}});
  CHECK(of(6).empty());
  CHECK(CountsOf(trace) == Counts{10, 7, 5, 0});
}

TEST_CASE("instructions are the outermost operators of all threads, in order of id", "[trace]") {
  const Trace trace = Import({Call(3, "inner"),
                              Call(4, "other thread", 2),
                              Call(5, "inner"),
                              Call(2, "outer"),
                              Call(6, "last"),
                              {.id = 1, .name = "label"}});
  CHECK(Names(trace) == Strings{"outer", "other thread", "last"});
}

TEST_CASE("a collective is or encloses a c10d operator of its own thread", "[trace]") {
  const Trace trace = Import({Call(3, "c10d::allreduce_"), Call(2, "middle"), Call(1, "wrapper"),
                              Call(5, "c10d::send", 2), Call(4, "bystander"), Call(6, "after", 2)});
  REQUIRE(Names(trace) == Strings{"wrapper", "bystander", "c10d::send", "after"});
  std::vector<bool> collective;
  collective.reserve(trace.instructions.size());
  for (const auto& instruction : trace.instructions) collective.push_back(instruction.collective);
  CHECK(collective == std::vector<bool>{true, false, true, false});
}

TEST_CASE("a storage is as large as its farthest use, until its address is reused", "[trace]") {
  const Argument tail = {R"([99,1,10,2,8,"cpu"])", "Tensor(double)"};
  const Argument overflowing = {R"([99,3,-1,2,8,"cpu"])", "Tensor(double)"};
  const Trace trace = Import({{1, "f", "f(Tensor x, Tensor y) -> ()", {Tensor(1), tail}},
                              Neg(2, Tensor(1), Tensor(2, "cpu", 5)),
                              Neg(3, Tensor(2, "cpu", 7), Tensor(1, "cpu", 3)),
                              Neg(4, Tensor(1, "cpu", 1), overflowing)});
  CHECK(trace.storage_bytes == std::vector<uint64_t>{96, 28, 12, UINT64_MAX});
}

TEST_CASE("tensors are found at any depth, and only under a tensor type", "[trace]") {
  const Argument nested = List({List({Tensor(1), Tensor(2)}), List({Tensor(3)})});
  CHECK(OperandsOf("f", "Tensor[][] x", {nested}) == "abc>");
  CHECK(OperandsOf("f", "Any x", {{Tensor(1).value, "Tuple[Int,Int,Int,Int,Int,String]"}}) == ">");
  CHECK(OperandsOf("f", "Tensor? x, Tensor y", {Undefined(), Tensor(1, "cpu", 0)}) == ">");
  CHECK(OperandsOf("f", "Tensor x, Tensor y", {Tensor(1), Tensor(1, "cuda:0")}) == "ab>");
  CHECK(OperandsOf("f", "Tensor x, Tensor y", {Tensor(1), Tensor(1)}) == "a>");
}

TEST_CASE("the schema and the name say which arguments are mutated", "[trace]") {
  const std::vector<Argument> two = {Tensor(1), Tensor(2)};
  CHECK(OperandsOf("f", "Tensor self, *, Tensor(a!) out", two) == "a>b");
  CHECK(OperandsOf("f", "Tensor(a!)[] self, Tensor(b!)? x=None", two) == ">ab");
  CHECK(OperandsOf("f", "Tensor(a -> *) self, Tensor(a) x", two) == "ab>");
  CHECK(OperandsOf("c10d::f_", "Tensor out, Tensor in", two) == "b>a");
  CHECK(OperandsOf("f_", "Tensor x, Tensor(a!) y", two) == "a>b");
  CHECK(OperandsOf("aten::__and__", "Tensor x, Tensor y", two) == "ab>");
  CHECK(OperandsOf("f", "Tensor x, Tensor(a!) y", {Tensor(1), Tensor(1)}) == ">a");
  CHECK(OperandsOf("f", R"(int[2] s=[1, 1], str m=\"a,(!\", Tensor(a!) y)",
                   {{"[1,1]", "GenericList[Int,Int]"}, {"\"a\"", "String"}, Tensor(1)}) == ">a");
  CHECK(Operands(Import({{.id = 1, .name = "triton_0", .inputs = two, .backend = "triton"}})) ==
        Strings{">ab"});
}

TEST_CASE("running statistics are mutated only in training", "[trace]") {
  const std::string flag = GENERATE("training", "use_input_stats");
  const auto norm = [&](const std::string& name, const std::string& value) {
    return OperandsOf(name, "Tensor x, Tensor? running_mean, Tensor? running_var, bool " + flag,
                      {Tensor(1), Tensor(2), Tensor(3), {value, "Bool"}}, {Tensor(4)});
  };
  CHECK(norm("aten::batch_norm", "true") == "a>bcd");
  CHECK(norm("aten::batch_norm", "false") == "abc>d");
  for (const char* name : {"norm_backward", "norm_no_training", "norm_no_update"}) {
    CHECK(norm(name, "true") == "abc>d");
  }
}

TEST_CASE("views and changes of description have no operands", "[trace]") {
  CHECK(OperandsOf("aten::reshape", "Tensor(a) self", {Tensor(1)}, {Tensor(1)}) == ">");
  CHECK(OperandsOf("aten::reshape", "Tensor(a) self", {Tensor(1)}, {Tensor(2)}) == "a>b");
  CHECK(OperandsOf("aten::t_", "Tensor(a!) self", {Tensor(1)}, {Tensor(1)}) == ">");
  CHECK(OperandsOf("aten::item", "Tensor self", {Tensor(1)}, {{"1.5", "Double"}}) == "a>");
}

TEST_CASE("a fresh output starts a new storage at a reused address, in either layout", "[trace]") {
  const std::vector<Node> nodes = {Neg(1, Tensor(1), Tensor(2)), Neg(2, Tensor(1), Tensor(2)),
                                   Neg(3, Tensor(2), Tensor(1))};
  const TempFile file(GENERATE(false, true) ? FlatTraceText(nodes) : TraceText(nodes));
  const Trace trace = ImportFile(file.path());
  CHECK(Operands(trace) == Strings{"a>b", "a>c", "c>d"});
  CHECK(CountsOf(trace) == Counts{3, 4, 2, 0});
}

TEST_CASE("a fresh output is overwritten, and a mutated argument is written", "[trace]") {
  const Trace trace = Import(
      {{1, "f", "f(Tensor(a!) x, Tensor y) -> Tensor", {Tensor(1), Tensor(2)}, {Tensor(3)}}});
  CHECK(trace.instructions.at(0).accesses ==
        std::vector<trace::Access>{
            {1, trace::Use::kRead}, {0, trace::Use::kWrite}, {2, trace::Use::kOverwrite}});
}

TEST_CASE("a sparse tensor is known by its own id", "[trace]") {
  // The last instruction's output has the id of a tensor that has been freed.
  const Trace chain = Import({Neg(1, Tensor(1), Sparse(1)), Neg(2, Sparse(1), Sparse(7)),
                              Neg(3, Sparse(7), Tensor(2)), Neg(4, Tensor(2), Sparse(1))});
  CHECK(Operands(chain) == Strings{"a>b", "b>c", "c>d", "d>e"});
  CHECK(chain.warnings.empty());
  CHECK(OperandsOf("f", "Tensor?[] x", {List({Undefined(), Sparse(1), Sparse(2, "[0,4]")})}) ==
        "a>");
}

TEST_CASE("the values of a sparse tensor are that tensor", "[trace]") {
  const Trace trace = Import(
      {Neg(1, Tensor(1), Sparse(7)),
       {2, "aten::_values", "aten::_values(Tensor(a) self) -> Tensor(a)", {Sparse(7)}, {Tensor(2)}},
       {3, "aten::neg_", "aten::neg_(Tensor(a!) self) -> Tensor(a!)", {Tensor(2)}, {Tensor(2)}},
       Neg(4, Sparse(7), Tensor(3))});
  CHECK(Operands(trace) == Strings{"a>b", ">", ">b", "b>c"});
}

TEST_CASE("an operator whose list of tensors was cut is ordered with all others", "[trace]") {
  const auto around = [](int length, const std::string& schema, bool returns_list = false) {
    std::vector<Argument> list;
    list.reserve(length);
    for (int i = 0; i < length; ++i) list.push_back(Tensor(returns_list ? 10 : 10 + i));
    Node middle = {2, "f", schema, {List(list)}};
    if (returns_list) middle = {2, "f", schema, {Tensor(10)}, {List(list)}};
    return Import({Neg(1, Tensor(1), Tensor(2)), middle, Neg(3, Tensor(3), Tensor(4))});
  };
  const Trace cut = around(4097, "f(Tensor(a!)[] self) -> ()");
  CHECK(CountsOf(cut)[2] == 3);
  CheckOneWarning(cut, ":6: PyTorch records only 4,097 tensors");
  for (const Trace& whole : {around(4096, "f(Tensor(a!)[] self) -> ()"),
                             around(4097, "f(Tensor(a) self) -> Tensor(a)[]", true)}) {
    CHECK(CountsOf(whole)[2] == 1);
    CHECK(whole.warnings.empty());
  }
}

TEST_CASE("a doubtful import is reported", "[trace]") {
  const auto warning = [](const std::vector<Node>& nodes) {
    const Trace trace = Import(nodes);
    REQUIRE(trace.warnings.size() == 1);
    return trace.warnings[0];
  };
  CHECK(Contains(warning({Call(1, "f"), Call(1, "g")}), ":6: an operator repeats another's id"));
  CHECK(Contains(warning({{1, "f", "f() -> ()", {Tensor(1)}}}), ":3: an operator's inputs do not"));
  CHECK(Contains(warning({{.id = 1, .name = "label"}}), "holds no operators"));
}

}  // namespace
}  // namespace eagervm::testing
