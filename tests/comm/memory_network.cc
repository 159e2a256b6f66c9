#include "comm/memory_network.h"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace eagervm::testing {

class Switchboard::Line final : public Network {
 public:
  Line(std::shared_ptr<Switchboard> board, int rank) : board_(std::move(board)), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return board_->size_; }
  int MachineOf(int rank) const override {
    return board_->machines.empty() ? 0 : board_->machines[rank];
  }
  bool stuck() const override { return stuck_; }

  absl::Status Exchange(uint32_t tag, absl::Span<const Message> sends,
                        absl::Span<const Message> receives, Deadline deadline) override {
    if (stuck_) return absl::FailedPreconditionError("a transfer was left unfinished");
    size_t bytes = 0;
    for (const Message& send : sends) bytes += send.bytes;
    if (board_->before_exchange) board_->before_exchange(rank_, bytes);

    std::unique_lock lock(board_->mutex_);
    std::vector<std::shared_ptr<Letter>> large;
    for (const Message& send : sends) {
      std::shared_ptr<Letter> letter = Post(tag, send);
      if (send.bytes > kSmallMessage) large.push_back(std::move(letter));
    }
    std::vector<Message> wanted(receives.begin(), receives.end());
    absl::Status status;
    const auto done = [&] {
      std::erase_if(wanted, [&](const Message& message) { return Take(tag, message, status); });
      std::erase_if(large, [](const auto& letter) { return letter->received; });
      return wanted.empty() && large.empty();
    };
    if (board_->changed_.wait_until(lock, deadline.when(), done)) return status;
    if (!large.empty()) stuck_ = true;
    const int late = wanted.empty() ? large[0]->to : wanted[0].peer;
    return absl::DeadlineExceededError("timed out waiting for rank " + std::to_string(late));
  }

 private:
  std::shared_ptr<Letter> Post(uint32_t tag, const Message& message) {
    const auto* data = static_cast<const char*>(message.data);
    auto letter =
        std::make_shared<Letter>(Letter{rank_, message.peer, tag, data, message.bytes, {}});
    if (message.bytes != 0 && message.bytes <= kSmallMessage)
      letter->data = letter->copy.assign(data, message.bytes).data();
    board_->sent_.at(rank_ * size() + message.peer) += message.bytes;
    board_->changed_.notify_all();
    return board_->letters_.emplace_back(std::move(letter));
  }

  bool Take(uint32_t tag, const Message& message, absl::Status& status) {
    const auto found = std::ranges::find_if(board_->letters_, [&](const auto& letter) {
      return letter->from == message.peer && letter->to == rank_ && letter->tag == tag;
    });
    if (found == board_->letters_.end()) return false;
    Letter& letter = **found;
    if (letter.bytes != message.bytes) status = absl::InternalError("a message has the wrong size");
    if (status.ok() && letter.bytes != 0) std::memcpy(message.data, letter.data, letter.bytes);
    letter.received = true;
    board_->letters_.erase(found);
    board_->changed_.notify_all();
    return true;
  }

  const std::shared_ptr<Switchboard> board_;
  const int rank_;
  std::atomic<bool> stuck_ = false;
};

World Switchboard::Connect(const std::vector<int>& devices, const ContextOptions& options) {
  size_ = static_cast<int>(devices.size());
  sent_.resize(devices.size() * devices.size());
  World world;
  for (int rank = 0; rank < size_; ++rank) {
    for (int i = 0; i < devices[rank]; ++i) world.members.push_back({rank, Device::Cpu(i)});
    ContextOptions& own = world.ranks.emplace_back(options);
    own.vm.rank = rank;
    if (size_ > 1) own.comm.network = std::make_shared<Line>(shared_from_this(), rank);
  }
  return world;
}

size_t Switchboard::UnreadMessages() {
  const std::lock_guard lock(mutex_);
  return letters_.size();
}

size_t Switchboard::BytesSent(int from, int to) {
  const std::lock_guard lock(mutex_);
  return sent_[from * size_ + to];
}

}  // namespace eagervm::testing
