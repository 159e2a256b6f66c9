// The small messages with which two ranks of a group compare their calls. Plain values.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string_view>

namespace eagervm::internal {

// Where a call stands among those that two ranks share. Calls of the whole group are counted apart
// from point-to-point calls, so ranks that differ in the latter still pair the former rightly.
struct Position {
  uint64_t collectives = 0;  // The earlier calls of the whole group.
  uint64_t messages = 0;     // The pair's point-to-point calls since the last of those.
  bool whole = false;        // Whether this is a call of the whole group.
};

// Sent as its bytes, and small enough that a network does not wait for its receiver.
struct Card {
  enum class Kind : uint8_t {
    kNone,      // No card has arrived.
    kProposal,  // The sender has reached the call that `text` describes.
    kSuccess,   // Nothing is wrong with the call on the sender's side.
    kFailure,   // The sender has given the call up, for the reason in `code` and `text`.
    kRelease,   // The sender has released the group, and this is its last card.
  };

  void SetText(std::string_view full);  // Cuts it short if need be.
  std::string_view view() const;

  uint64_t group = 0;  // A hash of the members, in case two groups get one tag.
  Position position = {};
  uint64_t refusals = 0;  // A hash of the positions at which the sender's calls were refused.
  uint64_t call = 0;      // A hash of the whole description.
  uint32_t failures = 0;  // How many calls have failed in the sender's process.
  absl::StatusCode code = absl::StatusCode::kOk;
  Kind kind = Kind::kNone;
  char text[167] = {};
};

enum class CardAge {
  kEarlier,  // It belongs to a call that this rank has left behind.
  kSame,
  kLater,  // The peer has left this rank's call behind.
};

// How a peer's card relates to this rank's call at `own`.
CardAge Compare(const Position& own, const Card& theirs);

uint64_t HashOf(std::string_view text);  // The same in every process, unlike std::hash's promise.

}  // namespace eagervm::internal
