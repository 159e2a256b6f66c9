// Operators on global tensors in every layout, against the same operators on one device.
#include <cmath>

#include "global/spread.h"
#include "support/catch.h"
#include "support/watchdog.h"

namespace eagervm::testing {
namespace {

using Attributes = absl::Span<const NamedAttribute>;

std::vector<Layout> LayoutsOf(const TensorSpec& spec) {
  std::vector<Layout> layouts = {kWhole};
  for (int axis = 0; axis < std::ssize(spec.shape); ++axis) layouts.push_back(Layout::Split(axis));
  if (spec.dtype == DType::kBool) {
    layouts.push_back(Layout::Partial(ReduceType::kAny));
  } else {
    layouts.insert(layouts.end(), {kSum, Layout::Partial(ReduceType::kMax)});
  }
  return layouts;
}

struct Trial {
  // In every combination of layouts. Later inputs are now and then on another placement.
  void Run(const std::string& name, const std::vector<TensorSpec>& specs,
           Attributes attributes = {}) {
    if (layouts.size() == specs.size()) return RunOnce(name, specs, attributes);
    for (const Layout layout : LayoutsOf(specs[layouts.size()])) {
      layouts.push_back(layout);
      Run(name, specs, attributes);
      layouts.pop_back();
    }
  }

  void RunOnce(const std::string& name, const std::vector<TensorSpec>& specs,
               Attributes attributes) {
    const std::vector<Members> placements = party.Selections();
    const auto any = [&] { return placements[dice.Below(placements.size())]; };
    const Members home = dice.Below(3) == 0 ? any() : party.First();
    std::vector<Known> known;
    std::vector<GlobalTensor> inputs;
    std::vector<Tensor> wholes;
    std::string note = name;
    for (size_t i = 0; i < specs.size(); ++i) {
      const auto& [type, shape] = specs[i];
      const Distribution where = {i > 0 && dice.Below(4) == 0 ? any() : home, layouts[i]};
      inputs.push_back(known.emplace_back(DrawGlobal(party, dice, shape, where, type)).tensor);
      wholes.push_back(party.Make(known.back().value, type));
      note += std::string(", ") + ToString(type) + ToString(shape) + " " + where.ToString();
    }
    check::Note(note);
    NoteForWatchdog(note);
    const std::vector<TensorArg> arguments(wholes.begin(), wholes.end());
    Tensor expected = Must(ops::Apply(name, {arguments, attributes}));
    GlobalTensor result = Must(ops::ApplyGlobal(name, inputs, attributes));
    check::That(result.dtype() == expected.dtype() && result.placement() == home);
    if (name == "exp" || name == "log") {  // Their last bit depends on the kernel.
      expected = Must(ops::Cast(expected, DType::kBF16));
      result = Must(ops::Cast(result, DType::kBF16));
    }
    ExpectGlobal(party, result, Read(expected));
    const bool in_place = name.back() == '_';
    if (in_place) check::That(result.layout() == layouts[0]);
    if (!in_place) {
      for (const Tensor& shard : result.shards()) check::Ok(ops::FillInPlace(shard, 1));
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      ExpectGlobal(party, inputs[i], i == 0 && in_place ? Read(expected) : known[i].value);
    }
  }

  const Party& party;
  Dice dice{14};
  std::vector<Layout> layouts = {};
};

TensorSpec F32(const Dims& shape) { return {DType::kF32, shape}; }

TEST_CASE("elementwise operators take every layout", "[global]") {
  InWorld([](Party& party) {
    Trial trial{party};
    const TensorSpec x = F32({5, 2});
    for (const char* name : {"relu", "exp", "log", "clone"}) trial.Run(name, {x});
    trial.Run("cast", {x}, {{"dtype", DType::kBool}});
    for (const char* name : {"add", "sub", "mul", "div", "eq", "ne", "lt", "le", "gt", "ge"}) {
      trial.Run(name, {x, x});
    }
    trial.Run("axpy", {x, x}, {{"alpha", 2}});
    trial.Run("axpy", {x, x}, {{"alpha", HUGE_VAL}});
    trial.Run("where", {{DType::kBool, {2}}, x, F32({})});
  });
}

TEST_CASE("elementwise operators broadcast shapes across layouts", "[global]") {
  InWorld([](Party& party) {
    Trial trial{party};
    trial.Run("add", {F32({5, 3}), F32({3})});
    trial.Run("sub", {F32({5, 1}), F32({1, 3})});
    trial.Run("mul", {F32({}), F32({1, 3})});
    trial.Run("add", {F32({0, 3}), F32({1, 3})});
    trial.Run("sub", {{DType::kU8, {3}}, {DType::kU8, {}}});
  });
}

TEST_CASE("an in-place call keeps its first input's layout", "[global]") {
  InWorld([](Party& party) {
    Trial trial{party};
    const TensorSpec x = F32({5, 2});
    trial.Run("relu_", {x});
    trial.Run("fill_", {x}, {{"value", 3}});
    trial.Run("add_", {x, x});
    trial.Run("mul_", {x, F32({2})});
    trial.Run("axpy_", {x, F32({5, 1})}, {{"alpha", -2}});
    trial.Run("copy_", {x, {DType::kI32, {2}}});
  });
}

TEST_CASE("matmul and sum take every layout", "[global]") {
  InWorld([](Party& party) {
    Trial trial{party};
    trial.Run("matmul", {F32({5, 6}), F32({6, 3})});
    trial.Run("matmul", {F32({1, 2}), F32({2, 1})});  // Some shards are empty.
    trial.Run("matmul", {F32({3, 0}), F32({0, 2})});
    for (const Dims& axes : {Dims{}, Dims{0}, Dims{-2}, Dims{0, 2}}) {
      for (const bool keep : {false, true}) {
        trial.Run("sum", {F32({2, 5, 3})}, {{"axes", DimSpan(axes)}, {"keep_dims", keep}});
      }
    }
    for (const DType type : {DType::kBool, DType::kU8, DType::kI64})
      trial.Run("sum", {{type, {5}}});
    trial.Run("sum", {F32({})});
  });
}

TEST_CASE("an embedder's operator takes every layout, given its rules", "[global]") {
  InWorld([](Party& party) {
    // A product of matrices, of which the second is given transposed, and a product of elements.
    OperatorDef linear = OperatorNamed(party, "matmul"), times = OperatorNamed(party, "mul");
    const auto transposed = [](const TensorView& w, Dims& shape, Dims& strides) {
      shape = {w.shape[1], w.shape[0]};
      strides = {w.strides[1], w.strides[0]};
      return TensorView{w.data, w.dtype, shape, strides};
    };
    linear.name = "linear";
    linear.cost = nullptr;
    linear.infer = [=, infer = linear.infer](const OperatorArgs& args, absl::Span<TensorSpec> out) {
      Dims shape, strides;
      return infer({{args.inputs[0], transposed(args.inputs[1], shape, strides)}, {}}, out);
    };
    for (KernelDef& kernel : linear.kernels) {
      if (kernel.scratch_bytes) {
        kernel.scratch_bytes = [=, bytes = kernel.scratch_bytes](const OperatorArgs& args) {
          Dims shape, strides;
          return bytes({{args.inputs[0], transposed(args.inputs[1], shape, strides)}, {}});
        };
      }
      kernel.run = [=, run = kernel.run](KernelArgs args) {
        Dims shape, strides;
        const TensorView inputs[] = {args.inputs[0], transposed(args.inputs[1], shape, strides)};
        args.inputs = inputs;
        return run(args);
      };
    }
    linear.global_layouts = [](const OperatorArgs&, DimSpan) -> global::LayoutRules {
      return {{{kRows, kWhole}, kRows},
              {{kWhole, kRows}, Layout::Split(-1)},
              {{Layout::Split(-1), kColumns}, kSum}};
    };
    times.name = "times";
    times.global_layouts = global::ElementwiseRules;
    check::Ok(party.context->Register(linear));
    check::Ok(party.context->Register(times));
    Trial trial{party};
    trial.Run("linear", {F32({5, 6}), F32({3, 6})});
    trial.Run("times_", {F32({5, 2}), F32({2})});
  });
}

TEST_CASE("a call infers the layout that needs no communication", "[global]") {
  InWorld([](Party& party) {
    const Members members = party.First();
    Dice dice(15);
    const auto x = [&](Layout layout, const Dims& shape = {8, 8}) {
      return DrawGlobal(party, dice, shape, {members, layout}).tensor;
    };
    const auto gives = [](const ops::GlobalResult& result, Layout layout,
                          Site site = Site::Current()) {
      check::Equal(Must(result, site).layout().ToString(), layout.ToString(), site);
    };
    gives(ops::Relu(x(kColumns)), kColumns);
    gives(ops::Add(x(kWhole), x(kWhole)), kWhole);
    gives(ops::Add(x(kRows), x(kWhole, {8})), kRows);
    gives(ops::Add(x(kSum), x(kSum)), kSum);
    gives(ops::MatMul(x(kRows), x(kWhole)), kRows);
    gives(ops::MatMul(x(kWhole), x(kColumns)), kColumns);
    gives(ops::MatMul(x(kColumns), x(kRows)), kSum);
    gives(ops::Sum(x(kRows), {0}), kSum);
    gives(ops::Sum(x(kColumns), {0}), kRows);
    gives(ops::Sum(x(kColumns), {0}, /*keep_dims=*/true), kColumns);
    gives(ops::Sum(x(kSum)), kSum);
    if (members.size() == 1) return;
    gives(ops::Mul(x(kWhole), x(kRows, {8})), kColumns);
    gives(ops::Add(x(kSum), x(kWhole)), kSum);
  });
}

TEST_CASE("a rank outside the placement submits nothing", "[global]") {
  InWorld([](Party& party) {
    Members members = party.First();
    const int outsider = party.members.back().rank;
    if (outsider != 0) std::erase_if(members, [&](const Member& m) { return m.rank == outsider; });
    check::Ok(party.vm.Synchronize());
    const uint64_t before = party.vm.counters().instructions;
    Dice dice(16);
    GlobalTensor x = DrawGlobal(party, dice, {4, 4}, {members, kRows}).tensor;
    for (const Layout layout : {kColumns, kWhole, kSum, kRows}) {
      x = Must(Must(ops::MatMul(x, x)).ToGlobal(members, layout));
      check::Ok(ops::FillInPlace(x, 1));
    }
    x = Must(Must(ops::Sum(x)).ToGlobal({members[0]}, kWhole));
    ExpectGlobal(party, x, {{}, {16}});
    check::Ok(party.vm.Synchronize());
    if (outsider != 0 && party.rank == outsider) {
      check::Equal(party.vm.counters().instructions, before);
    }
  });
}

}  // namespace
}  // namespace eagervm::testing
