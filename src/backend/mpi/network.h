// The Network on MPI's non-blocking messages, which alone can be given a deadline.
#pragma once

#include <eagervm/comm/transport.h>

#include <atomic>
#include <memory>
#include <vector>

#include "backend/mpi/link.h"

namespace eagervm::mpi {

class MpiNetwork final : public Network {
 public:
  explicit MpiNetwork(std::shared_ptr<Link> link);
  ~MpiNetwork() override;

  int rank() const override { return link_->rank(); }
  int size() const override { return link_->size(); }
  int MachineOf(int rank) const override { return machines_[rank]; }
  absl::Status Exchange(uint32_t tag, absl::Span<const Message> sends,
                        absl::Span<const Message> receives, Deadline deadline) override;
  bool stuck() const override { return stuck_; }
  void AddStream(const std::weak_ptr<Vm>& vm, const Stream& stream) override;
  void RemoveStream(const Stream& stream) override;

 private:
  const std::shared_ptr<Link> link_;
  std::vector<int> machines_;  // By rank.
  std::atomic<bool> stuck_ = false;
};

}  // namespace eagervm::mpi
