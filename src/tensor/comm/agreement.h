// How the ranks of one group make sure that they pair the same call. Thread-safe.
//
// A call gets its position when it is made, so one that never runs leaves a hole and shifts
// nothing. A call that runs has two rounds of cards with each peer: a proposal, which describes it,
// and then success or failure. One that does not run sends a failure alone. Cards go out in the
// order of their positions, so a rank drops those from before its own call, and knows from a later
// one that the peer will not take part.
#pragma once

#include <absl/functional/function_ref.h>
#include <eagervm/comm/transport.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "fork_check.h"
#include "mutex.h"
#include "tensor/comm/card.h"
#include "tensor/comm/group_route.h"

namespace eagervm::internal {

class Agreement {
 public:
  // What one call has to do with one peer.
  struct End {
    int link;  // The peer's index among the group's other ranks.
    Position position;
    uint64_t refusals;  // See Card.
    absl::Status status = {};
    bool waiting = false;  // For the peer's card of the current round.
    uint32_t data_tag = 0;
  };
  struct Call {
    enum class State { kQueued, kRunning, kDropped, kOver };

    uint64_t number = 0;    // For errors: from 1, among the calls of its kind.
    std::vector<End> ends;  // In the order of the ranks.
    // The Agreement's mutex guards these two.
    State state = State::kQueued;
    absl::Status why_dropped;
  };
  // Polled while a call waits for a peer. An error from it ends the wait.
  using Alarm = std::function<absl::Status()>;

  // `id` is the same on all ranks, and `peers` are the group's other ranks in ascending order.
  Agreement(std::shared_ptr<Network> network, uint64_t id, const std::vector<int>& peers,
            std::chrono::milliseconds timeout);

  uint32_t channel_tag() const { return tag_ + 1; }  // For a transport's own messages.

  // For the caller's thread. None waits for a peer.

  std::shared_ptr<Call> Add(const Partners& partners);
  // Whether the caller will retry or skip a refused call is unknown. So from here on these calls
  // pair only with those of peers that were refused at the same position.
  void NoteRefusal(const Partners& partners);
  // Likewise for `count` refused calls that may not have been meant for this group, and so take no
  // position in it.
  void NoteUnplannedRefusals(uint64_t count);
  // Tells the peers, as soon as all earlier calls are over, that this one will not run. Does
  // nothing if it has run.
  void Drop(Call& call, absl::Status why);

  // For one thread at a time, in the order of the calls.

  // Runs both rounds. `descriptions` has one text for each end, or one for all. `between` is called
  // once, with the outcome of the first round, and returns this rank's part of the second. Returns
  // the first error of any side. Point-to-point calls may succeed with some of their ends.
  absl::Status Agree(Call& call, absl::Span<const std::string> descriptions,
                     absl::FunctionRef<absl::Status(const absl::Status&)> between,
                     const Alarm& alarm = nullptr);
  // Moves the call's data, leaving out the peers that have not agreed.
  absl::Status Exchange(const Call& call, absl::Span<const Network::Message> sends,
                        absl::Span<const Network::Message> receives);
  // Waits for each peer's last card, after which a new Agreement may use the same id.
  absl::Status Release();

  void Disconnect();  // Lets go of the network. Nothing is sent from then on.

 private:
  struct Link {
    uint64_t messages = 0;  // For the next position.
    // Refusals of point-to-point calls matter only until the next call of the whole group.
    uint64_t refusals = 0;
    uint64_t message_refusals = 0;
  };

  int LinkOf(int rank) const;
  std::vector<int> LinksOf(const Partners& partners) const;
  Card NewCard(Card::Kind kind, const End& end) const;
  Card FailureCard(const End& end, const absl::Status& why) const;

  absl::Status Begin(Call& call);
  void Finish(Call& call);

  void WithdrawFirst() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DiscardEarlierCards(const Call& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WithdrawDropped() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Sends a card to each end, and judges the answers of those that are waiting.
  absl::Status Round(Call& call, const std::vector<Card>& cards, const Alarm& alarm,
                     bool send = true);
  void Judge(End& end, const Card& own);
  absl::Status Transmit(const Call& call, std::vector<Card> cards,
                        absl::Span<const Network::Message> receives, Deadline deadline);
  std::string LateRanks(const Call& call) const;

  std::shared_ptr<Network> network_;
  const uint64_t id_;
  const uint32_t tag_;  // Of the cards. It is even, and all the others are odd.
  const int rank_;
  const std::vector<int> peers_;
  const std::chrono::milliseconds timeout_;
  const ForkCheck process_;  // A forked child must not use the network or the mutex.

  // For the running call: each peer's first unread card.
  const std::shared_ptr<std::vector<Card>> inbox_;
  bool release_sent_ = false;

  Mutex mutex_;
  std::vector<Link> links_ ABSL_GUARDED_BY(mutex_);  // One for each peer.
  uint64_t collectives_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t exchanges_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t withdrawn_ ABSL_GUARDED_BY(mutex_) = 0;
  // The calls that are not over. Only the first sends cards.
  std::deque<std::shared_ptr<Call>> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace eagervm::internal
