// One rank's part in a test.
#pragma once

#include <eagervm/comm.h>
#include <eagervm/tensor.h>

#include "comm/check.h"
#include "comm/world.h"

namespace eagervm::testing {

using Members = std::vector<Member>;

std::string Describe(const Members& members);

struct Party {
  Party(ContextOptions options, Members available);

  bool IsLocal(const Member& member) const { return member.rank == rank; }
  Members First(size_t most = 4) const;
  // The first one to four members, then reversed, rotated, and with gaps.
  std::vector<Members> Selections() const;
  Group GroupOf(const Members& selection) const;

  // Only copies run on a device other than the CPU.
  Tensor Make(const Array& array, DType type = DType::kF32, Device device = {}) const;
  // For the local members, from an array for each member.
  Tensors Pieces(const Members& selection, const std::vector<Array>& arrays,
                 DType type = DType::kF32) const;
  // Checks the local members' tensors against an array for each member.
  void Expect(const Tensors& pieces, const Members& selection, const std::vector<Array>& arrays,
              DType type = DType::kF32, Site site = Site::Current()) const;
  // Work that uses the tensor waits until the lease ends.
  Lease Hold(const Tensor& tensor) const;
  // Whether it has no value yet. The test must be holding up what computes it.
  bool IsPending(const Tensor& tensor) const;
  // Returns when every rank has got here. It goes past the Vm, so no collective can hold it up.
  void Meet() const;

  const std::shared_ptr<Network> network;
  std::unique_ptr<Context> context;
  Vm& vm;
  const int rank;
  const Members members;
};

// Short enough that a rank whose peer has given up reports that before the watchdog does.
inline constexpr std::chrono::seconds kPeerTimeout{30};

// Runs `body` for each of this process's ranks, and reports its checks.
void Play(World world, absl::FunctionRef<void(Party&)> body);
// Likewise in the executable's world, where nothing may fail.
inline void InWorld(absl::FunctionRef<void(Party&)> body, ContextOptions options = {}) {
  options.comm.timeout = kPeerTimeout;
  Play(MakeWorld(std::move(options)), [body](Party& party) {
    body(party);
    check::Ok(party.vm.Synchronize());
  });
}

}  // namespace eagervm::testing
