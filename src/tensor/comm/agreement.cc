#include "tensor/comm/agreement.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <cassert>
#include <map>
#include <numeric>

#include "keep.h"
#include "status_macros.h"

namespace eagervm::internal {
namespace {

using MessageList = std::vector<Network::Message>;

// A shorter period would cancel and post receives more often, and a longer one would report a
// device's failure later.
constexpr std::chrono::milliseconds kAlarmPeriod{20};

// Looking for the peers' cards costs more than sending one, so not every skipped call does it.
constexpr uint64_t kWithdrawalsPerSweep = 32;

// A failed call may leave data in the network that nobody receives. A pair's data tag follows the
// sum of their counts, so no later call can take that data for its own. The count is the process's
// because the data may outlast the group and the Context.
std::atomic<uint32_t> failures = 0;

absl::Status NeverRan() {
  return absl::AbortedError("its call was skipped or cancelled, or could not be launched");
}

absl::Status FirstError(const Agreement::Call& call) {
  absl::Status status;
  for (const Agreement::End& end : call.ends) status.Update(end.status);
  return status;
}

void FailAll(Agreement::Call& call, const absl::Status& status) {
  for (Agreement::End& end : call.ends) end.status.Update(status);
}

}  // namespace

Agreement::Agreement(std::shared_ptr<Network> network, uint64_t id, const std::vector<int>& peers,
                     std::chrono::milliseconds timeout)
    : network_(std::move(network)),
      id_(id),
      tag_(static_cast<uint32_t>(id) * 2),
      rank_(network_->rank()),
      peers_(peers),
      timeout_(timeout),
      inbox_(std::make_shared<std::vector<Card>>(peers.size())) {
  links_.resize(peers.size());
}

int Agreement::LinkOf(int rank) const {
  return static_cast<int>(std::ranges::lower_bound(peers_, rank) - peers_.begin());
}

std::vector<int> Agreement::LinksOf(const Partners& partners) const {
  std::vector<int> links(partners ? partners->size() : peers_.size());
  if (partners) {
    std::ranges::transform(*partners, links.begin(), [this](int rank) { return LinkOf(rank); });
  } else {
    std::iota(links.begin(), links.end(), 0);
  }
  return links;
}

Card Agreement::NewCard(Card::Kind kind, const End& end) const {
  return {.group = id_, .position = end.position, .refusals = end.refusals, .kind = kind};
}

Card Agreement::FailureCard(const End& end, const absl::Status& why) const {
  Card card = NewCard(Card::Kind::kFailure, end);
  card.code = why.code();
  card.SetText({why.message().data(), why.message().size()});
  return card;
}

std::shared_ptr<Agreement::Call> Agreement::Add(const Partners& partners) {
  auto call = std::make_shared<Call>();
  if (process_.forked()) return call;
  const bool whole = !partners;
  const std::vector<int> links = LinksOf(partners);
  call->ends.reserve(links.size());
  const Lock lock(mutex_);
  calls_.push_back(call);
  for (const int index : links) {
    Link& link = links_[index];
    if (whole) link.message_refusals = 0;
    call->ends.push_back(
        {index, {collectives_, link.messages, whole}, link.refusals ^ link.message_refusals});
    link.messages = whole ? 0 : link.messages + 1;
  }
  call->number = ++(whole ? collectives_ : exchanges_);
  return call;
}

void Agreement::NoteRefusal(const Partners& partners) {
  if (process_.forked()) return;
  const Lock lock(mutex_);
  for (const int index : LinksOf(partners)) {
    Link& link = links_[index];
    uint64_t& hash = partners ? link.message_refusals : link.refusals;
    hash = HashOf(fmt::format("{} {} {} {}", hash, collectives_, link.messages, !partners));
  }
}

void Agreement::NoteUnplannedRefusals(uint64_t count) {
  if (process_.forked()) return;
  const Lock lock(mutex_);
  // With a sum, a group that is made after the refusals gets the hash of one that was made before.
  for (Link& link : links_) {
    link.refusals += count * (HashOf(fmt::format("{} {}", collectives_, link.messages)) | 1);
  }
}

void Agreement::Drop(Call& call, absl::Status why) {
  if (process_.forked()) return;
  const Lock lock(mutex_);
  if (call.state != Call::State::kQueued) return;
  call.state = Call::State::kDropped;
  call.why_dropped = std::move(why);
  WithdrawDropped();
}

void Agreement::WithdrawFirst() {
  const std::shared_ptr<Call> call = std::move(calls_.front());
  calls_.pop_front();
  call->state = Call::State::kOver;
  if (network_ == nullptr) return;
  const absl::Status why = call->why_dropped.ok() ? NeverRan() : call->why_dropped;
  try {
    std::vector<Card> cards;
    cards.reserve(call->ends.size());
    for (const End& end : call->ends) cards.push_back(FailureCard(end, why));
    Transmit(*call, std::move(cards), {}, timeout_).IgnoreError();
    if (++withdrawn_ % kWithdrawalsPerSweep == 0) DiscardEarlierCards(*call);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next card tells the peers.
  }
}

// A rank that only skips calls has no round in which to read the cards of peers that do the same,
// and the network would keep them all. This waits for none.
void Agreement::DiscardEarlierCards(const Call& call) {
  for (const End& end : call.ends) {
    Card& next = (*inbox_)[end.link];
    const Network::Message receive = {peers_[end.link], &next, sizeof(Card)};
    while (!network_->stuck()) {
      if (next.kind == Card::Kind::kNone) {
        Transmit(call, {}, {&receive, 1}, std::chrono::milliseconds(0)).IgnoreError();
      }
      if (network_->stuck() || next.kind == Card::Kind::kNone ||
          next.kind == Card::Kind::kRelease || Compare(end.position, next) != CardAge::kEarlier) {
        break;
      }
      next = {};
    }
  }
}

void Agreement::WithdrawDropped() {
  while (!calls_.empty() && calls_.front()->state == Call::State::kDropped) WithdrawFirst();
}

absl::Status Agreement::Begin(Call& call) {
  const Lock lock(mutex_);
  if (call.state != Call::State::kQueued || network_ == nullptr) {
    return absl::FailedPreconditionError(
        "another thread used the group at the same time, so the call has no place in its order");
  }
  while (calls_.front().get() != &call) WithdrawFirst();
  call.state = Call::State::kRunning;
  return absl::OkStatus();
}

void Agreement::Finish(Call& call) {
  const Lock lock(mutex_);
  assert(calls_.front().get() == &call);
  call.state = Call::State::kOver;
  calls_.pop_front();
  WithdrawDropped();
}

absl::Status Agreement::Agree(Call& call, absl::Span<const std::string> descriptions,
                              absl::FunctionRef<absl::Status(const absl::Status&)> between,
                              const Alarm& alarm) {
  if (absl::Status status = Begin(call); !status.ok()) {
    FailAll(call, status);
    status.Update(between(status));
    return status;
  }
  const absl::Cleanup finish = [&] { Finish(call); };

  std::vector<Card> cards;
  cards.reserve(call.ends.size());
  for (End& end : call.ends) {
    const std::string& description = descriptions[descriptions.size() == 1 ? 0 : cards.size()];
    Card& card = cards.emplace_back(NewCard(Card::Kind::kProposal, end));
    card.call = HashOf(description);
    card.failures = failures.load();
    card.SetText(description);
    end.waiting = true;
  }
  const absl::Status first_round = Round(call, cards, alarm);
  absl::Status proposed = FirstError(call);
  proposed.Update(first_round);
  const absl::Status own = between(proposed);
  FailAll(call, own);
  if (!first_round.ok() || (!call.ends.empty() && call.ends[0].position.whole)) {
    FailAll(call, proposed);
  }

  cards.clear();
  for (End& end : call.ends) {
    end.waiting = end.status.ok();
    cards.push_back(end.waiting ? NewCard(Card::Kind::kSuccess, end)
                                : FailureCard(end, end.status));
  }
  FailAll(call, Round(call, cards, alarm));
  absl::Status status = own;
  status.Update(proposed);
  status.Update(FirstError(call));
  if (!status.ok()) ++failures;
  return status;
}

absl::Status Agreement::Round(Call& call, const std::vector<Card>& cards, const Alarm& alarm,
                              bool send) {
  const Deadline deadline = timeout_;
  std::vector<Card> unsent = send ? cards : std::vector<Card>();
  // A network cannot take a send back, so only receives can be given the alarm's short deadlines.
  if (alarm) EAGERVM_TRY(Transmit(call, std::exchange(unsent, {}), {}, deadline));
  for (absl::Status status;;) {
    MessageList receives;
    // A stuck network may still be writing to the inbox.
    for (size_t i = 0, count = network_->stuck() ? 0 : call.ends.size(); i < count; ++i) {
      End& end = call.ends[i];
      if (end.waiting) Judge(end, cards[i]);
      if (!end.waiting) continue;
      receives.push_back({peers_[end.link], &(*inbox_)[end.link], sizeof(Card)});
    }
    if (unsent.empty() && std::ranges::none_of(call.ends, &End::waiting)) return absl::OkStatus();
    if (!status.ok() && (!alarm || !absl::IsDeadlineExceeded(status) || network_->stuck())) {
      return status;
    }
    if (!status.ok() && deadline.expired()) {
      return absl::DeadlineExceededError(
          fmt::format("timed out after {} ms waiting for {}", timeout_.count(), LateRanks(call)));
    }
    if (const absl::Status failure = status.ok() ? status : alarm(); !failure.ok()) {
      return {failure.code(), fmt::format("{} (with no word from {})",
                                          std::string(failure.message()), LateRanks(call))};
    }
    status = Transmit(call, std::exchange(unsent, {}), receives,
                      alarm ? std::min(deadline, Deadline(kAlarmPeriod)) : deadline);
    if (!status.ok() && receives.empty()) return status;
  }
}

// Reads the peer's card, if one has arrived. A card of a later call stays in the inbox.
void Agreement::Judge(End& end, const Card& own) {
  Card& next = (*inbox_)[end.link];
  if (next.kind == Card::Kind::kNone) return;
  const int peer = peers_[end.link];
  const CardAge age = next.group != id_                   ? CardAge::kEarlier
                      : next.kind == Card::Kind::kRelease ? CardAge::kLater
                      : own.kind == Card::Kind::kRelease  ? CardAge::kEarlier
                                                          : Compare(own.position, next);
  end.waiting = age == CardAge::kEarlier;
  if (age == CardAge::kLater) {
    if (own.kind == Card::Kind::kRelease) return;
    end.status = absl::AbortedError(
        next.kind == Card::Kind::kRelease
            ? fmt::format("rank {} has released the group", peer)
            : fmt::format("rank {} has gone on to a later call without making this one", peer));
    return;
  }
  const Card theirs = std::exchange(next, {});
  if (age == CardAge::kEarlier) return;
  if (theirs.kind == Card::Kind::kFailure) {
    end.status = {theirs.code, fmt::format("rank {} failed: {}", peer, theirs.view())};
  } else if (theirs.refusals != own.refusals) {
    end.status = absl::FailedPreconditionError(fmt::format(
        "ranks {} and {} are out of step, since an earlier call was refused on only one of them; "
        "release the group and make it again",
        rank_, peer));
  } else if (theirs.kind != own.kind || theirs.call != own.call) {
    end.status = absl::FailedPreconditionError(
        fmt::format("the ranks disagree: rank {} calls {}, but rank {} calls {}", rank_, own.view(),
                    peer, theirs.view()));
  } else if (own.kind == Card::Kind::kProposal) {
    end.data_tag = channel_tag() + 2 * (1 + own.failures + theirs.failures);
  }
}

// `cards` has one card for each of the call's ends, or none.
absl::Status Agreement::Transmit(const Call& call, std::vector<Card> cards,
                                 absl::Span<const Network::Message> receives, Deadline deadline) {
  if (call.ends.empty()) return absl::OkStatus();
  MessageList sends;
  sends.reserve(cards.size());
  for (Card& card : cards) {
    sends.push_back({peers_[call.ends[sends.size()].link], &card, sizeof card});
  }
  const bool was_stuck = network_->stuck();
  absl::Status status = network_->Exchange(tag_, sends, receives, deadline);
  if (!status.ok() && !was_stuck && network_->stuck()) {
    KeepForever(std::pair(std::move(cards), inbox_));
  }
  return status;
}

std::string Agreement::LateRanks(const Call& call) const {
  std::vector<int> late;
  for (const End& end : call.ends) {
    if (end.waiting) late.push_back(peers_[end.link]);
  }
  return fmt::format("rank{} {}", late.size() > 1 ? "s" : "", fmt::join(late, ", "));
}

absl::Status Agreement::Exchange(const Call& call, absl::Span<const Network::Message> sends,
                                 absl::Span<const Network::Message> receives) {
  // An exchange has one tag. All ranks take their tags in ascending order, so none waits in a
  // cycle.
  std::map<uint32_t, std::pair<MessageList, MessageList>> by_tag;
  const auto add = [&](const Network::Message& message, bool is_send) {
    const End& end = *std::ranges::lower_bound(call.ends, LinkOf(message.peer), {}, &End::link);
    if (!end.status.ok()) return;
    auto& [out, in] = by_tag[end.data_tag];
    (is_send ? out : in).push_back(message);
  };
  for (const Network::Message& message : sends) add(message, true);
  for (const Network::Message& message : receives) add(message, false);
  absl::Cleanup note_failure = [] { ++failures; };
  for (const auto& [tag, messages] : by_tag) {
    EAGERVM_TRY(network_->Exchange(tag, messages.first, messages.second, timeout_));
  }
  std::move(note_failure).Cancel();
  return absl::OkStatus();
}

absl::Status Agreement::Release() {
  {
    const Lock lock(mutex_);
    if (network_ == nullptr) return absl::OkStatus();
    while (!calls_.empty()) WithdrawFirst();
  }
  Call call;
  std::vector<Card> cards;
  for (const int link : LinksOf(std::nullopt)) {
    cards.push_back(
        NewCard(Card::Kind::kRelease, call.ends.emplace_back(End{link, {}, 0, {}, true})));
  }
  EAGERVM_TRY(Round(call, cards, nullptr, /*send=*/!std::exchange(release_sent_, true)));
  Disconnect();
  return absl::OkStatus();
}

void Agreement::Disconnect() {
  const Lock lock(mutex_);
  network_ = nullptr;
}

}  // namespace eagervm::internal
