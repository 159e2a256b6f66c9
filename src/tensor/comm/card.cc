#include "tensor/comm/card.h"

#include <cstring>

namespace eagervm::internal {

static_assert(sizeof(Card) <= 256, "see Network::Exchange");

void Card::SetText(std::string_view full) { text[full.copy(text, sizeof text - 1)] = '\0'; }

std::string_view Card::view() const { return {text, strnlen(text, sizeof text)}; }

CardAge Compare(const Position& own, const Card& theirs) {
  const auto by = [](uint64_t own_count, uint64_t their_count) {
    return their_count < own_count    ? CardAge::kEarlier
           : their_count == own_count ? CardAge::kSame
                                      : CardAge::kLater;
  };
  const Position& other = theirs.position;
  if (own.collectives != other.collectives || (own.whole && other.whole)) {
    return by(own.collectives, other.collectives);
  }
  if (own.whole == other.whole) return by(own.messages, other.messages);
  // If one rank sends where the other calls a collective, both are to see the disagreement.
  if (own.messages == other.messages && theirs.kind == Card::Kind::kProposal) return CardAge::kSame;
  return own.whole ? CardAge::kEarlier : CardAge::kLater;
}

uint64_t HashOf(std::string_view text) {  // Fowler, Noll and Vo's.
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  return hash ^ hash >> 32;
}

}  // namespace eagervm::internal
