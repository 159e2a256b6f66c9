// NCCL's collectives in captured programs.
#include <eagervm/program.h>

#include "cuda/nccl/scenes.h"

namespace eagervm::testing {
namespace {

TEST_CASE("a program's collectives run on NCCL", "[programs]") {
  Play(OnGpus({1, 2}, WithTimeout(kPeerTimeout), Patient()), [](Party& party) {
    const Members& all = party.members;
    const Group group = party.GroupOf(all);
    const auto function = [&](absl::Span<const Tensor> in) {
      Tensors values(in.begin(), in.end());
      for (int round = 0; round < 3; ++round) {
        for (Tensor& value : values) value = Must(ops::Add(value, value));
        values = Must(ops::AllReduce(values, group));
      }
      return values;
    };
    const Program program = Must(Program::Capture(*party.context, Ones(party, all), function));
    std::vector<Tensors> runs(4);
    for (Tensors& run : runs) run = Must(ops::RunProgram(program, Ones(party, all)));
    for (const Tensors& run : runs) party.Expect(run, all, Arrays(3, Filled({4}, 6 * 6 * 6)));
    check::Ok(party.vm.Synchronize());
  });
}

}  // namespace
}  // namespace eagervm::testing
