// What each collective of a whole group computes.
#include <cmath>

#include "comm/model.h"
#include "comm/party.h"
#include "support/catch.h"

namespace eagervm::testing {
namespace {

// Calls `body` with each selection's group.
void InGroups(absl::FunctionRef<void(Party&, const Members&, const Group&, Dice&)> body,
              const ContextOptions& options = {}) {
  InWorld(
      [body](Party& party) {
        Dice dice(1);
        for (const Members& members : party.Selections()) {
          check::Note(Describe(members));
          body(party, members, party.GroupOf(members), dice);
        }
      },
      options);
}

void CheckReductions(const Party& party, const Members& members, const Group& group,
                     const Arrays& given, DType type, ReduceType reduction, int root) {
  check::Note(Describe(members) + " " + ToString(reduction) + " of " + ToString(type) +
              ToString(given[0].shape));
  const Array total = Reduced(given, reduction);
  const Arrays totals(members.size(), total);
  const Tensors x = party.Pieces(members, given, type);
  party.Expect(Must(ops::AllReduce(x, group, reduction)), members, totals, type);
  party.Expect(Must(ops::Reduce(x, group, root, reduction)), {members[root]}, totals, type);
  if (!total.shape.empty()) {
    party.Expect(Must(ops::ReduceScatter(x, group, reduction)), members,
                 Split(total, 0, members.size()), type);
  }
  party.Expect(x, members, given, type);
  check::Ok(ops::AllReduceInPlace(x, group, reduction));
  party.Expect(x, members, totals, type);
}

void CheckMoves(const Party& party, const Members& members, const Group& group, const Arrays& given,
                DType type, int root) {
  check::Note(Describe(members) + " " + ToString(type) + ToString(given[0].shape));
  const size_t size = members.size();
  const Tensors x = party.Pieces(members, given, type);
  party.Expect(Must(ops::Broadcast(x, group, root)), members, Arrays(size, given[root]), type);
  if (!given[0].shape.empty()) {
    party.Expect(Must(ops::AllGather(x, group)), members, Arrays(size, Joined(given)), type);
    Arrays exchanged;
    for (size_t to = 0; to < size; ++to) {
      Arrays parts;
      for (const Array& array : given) parts.push_back(Split(array, 0, size)[to]);
      exchanged.push_back(Joined(parts));
    }
    party.Expect(Must(ops::AllToAll(x, group)), members, exchanged, type);
  }
  party.Expect(x, members, given, type);
  check::Ok(ops::BroadcastInPlace(x, group, root));
  party.Expect(x, members, Arrays(size, given[root]), type);
}

void CheckShapes(const std::vector<Dims>& shapes, const ContextOptions& options = {}) {
  InGroups(
      [&](Party& party, const Members& members, const Group& group, Dice& dice) {
        for (const Dims& shape : shapes) {
          const Arrays given = dice.DrawEach(members.size(), shape);
          const int root = dice.Below(members.size());
          CheckReductions(party, members, group, given, DType::kF32, ReduceType::kSum, root);
          CheckMoves(party, members, group, given, DType::kF32, root);
        }
      },
      options);
}

TEST_CASE("every reduction of every type is right or refused", "[collectives]") {
  InGroups([](Party& party, const Members& members, const Group& group, Dice& dice) {
    for (const DType type : kAllTypes) {
      for (const ReduceType reduction : kAllReductions) {
        const Arrays given = dice.DrawEach(members.size(), {5, 3}, type, reduction);
        const int root = dice.Below(members.size());
        if (IsSupported(reduction, type)) {
          CheckReductions(party, members, group, given, type, reduction, root);
        } else if (const Tensors x = party.Pieces(members, given, type); !x.empty()) {
          const std::string why =
              ToString(type) + std::string(" cannot be reduced by ") + ToString(reduction);
          check::Refused(ops::AllReduce(x, group, reduction).status(), why);
          check::Refused(ops::AllReduceInPlace(x, group, reduction), why);
          check::Refused(ops::Reduce(x, group, root, reduction).status(), why);
          check::Refused(ops::ReduceScatter(x, group, reduction).status(), why);
        }
      }
    }
  });
}

TEST_CASE("a broadcast keeps NaN and infinity, and a sum spreads them", "[collectives]") {
  InGroups([](Party& party, const Members& members, const Group& group, Dice& /*dice*/) {
    Arrays given(members.size(), Filled({3}, 1));
    given.back().values = {NAN, INFINITY, -INFINITY};
    for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
      CheckReductions(party, members, group, given, type, ReduceType::kSum, 0);
      CheckMoves(party, members, group, given, type, group.info().size() - 1);
    }
  });
}

TEST_CASE("broadcast, all_gather and all_to_all move every type", "[collectives]") {
  InGroups([](Party& party, const Members& members, const Group& group, Dice& dice) {
    for (int root = 0; const DType type : kAllTypes) {
      CheckMoves(party, members, group, dice.DrawEach(members.size(), {5, 3}, type), type,
                 root++ % group.info().size());
    }
  });
}

TEST_CASE("collectives take scalars, empty tensors and fewer rows than members", "[collectives]") {
  CheckShapes({{}, {0}, {1}, {2, 3}, {0, 3}, {3, 0}, {7, 2, 3}});
}

TEST_CASE("collectives take tensors too large for an eager message", "[collectives]") {
  CheckShapes({{1001, 17}});
}

TEST_CASE("collectives run in serial mode and with the smallest queue", "[collectives]") {
  CheckShapes({{5, 2}}, {.vm = {.serial = true}});
  CheckShapes({{5, 2}}, {.vm = {.max_in_flight = 1}});
}

TEST_CASE("all_gather and all_to_all take pieces of different lengths", "[collectives]") {
  InGroups([](Party& party, const Members& members, const Group& group, Dice& dice) {
    const size_t size = members.size();
    for (int round = 0; round < 4; ++round) {
      std::vector<Arrays> from(size), to(size);
      std::vector<int64_t> counts, lengths;
      for (size_t i = 0; i < size * size; ++i) {
        const Array part = dice.Draw({counts.emplace_back(dice.Below(round + 1)), 2});
        from[i / size].push_back(part);
        to[i % size].push_back(part);
      }
      Arrays given, exchanged;
      for (size_t i = 0; i < size; ++i) {
        lengths.push_back(given.emplace_back(Joined(from[i])).shape[0]);
        exchanged.push_back(Joined(to[i]));
      }
      const Tensors x = party.Pieces(members, given);
      party.Expect(Must(ops::AllGather(x, group, lengths)), members, Arrays(size, Joined(given)));
      party.Expect(Must(ops::AllToAll(x, group, counts)), members, exchanged);
    }
  });
}

TEST_CASE("collectives read and write views", "[collectives]") {
  InGroups([](Party& party, const Members& members, const Group& group, Dice& dice) {
    const size_t size = members.size();
    for (const int axis : {0, 1}) {  // A run of elements at an offset, and one with gaps.
      const Arrays given = dice.DrawEach(size, {4, 4});
      const Tensors bases = party.Pieces(members, given);
      const auto views = [&](int64_t begin, int64_t end) {
        Tensors all;
        for (const Tensor& base : bases) all.push_back(Must(base.Slice(axis, begin, end)));
        return all;
      };
      const auto parts = [&](int64_t begin, int64_t end) {
        Arrays all;
        for (const Array& array : given) all.push_back(Slice(array, axis, begin, end));
        return all;
      };
      party.Expect(Must(ops::AllGather(views(1, 3), group)), members,
                   Arrays(size, Joined(parts(1, 3))));
      check::Ok(ops::AllReduceInPlace(views(1, 3), group));
      check::Ok(ops::BroadcastInPlace(views(3, 4), group, 0));
      party.Expect(views(0, 1), members, parts(0, 1));
      party.Expect(views(1, 3), members, Arrays(size, Reduced(parts(1, 3))));
      party.Expect(views(3, 4), members, Arrays(size, parts(3, 4)[0]));
    }
    Tensors wide = party.Pieces(members, Arrays(size, Filled({1}, 2)));
    for (Tensor& x : wide) x = Must(x.Expand({3}));
    party.Expect(Must(ops::AllReduce(wide, group)), members,
                 Arrays(size, Filled({3}, 2.0 * group.info().size())));
    if (!wide.empty()) check::Refused(ops::AllReduceInPlace(wide, group), "share memory");
  });
}

TEST_CASE("collectives take tensors whose shape comes late", "[collectives]") {
  InGroups([](Party& party, const Members& members, const Group& group, Dice& /*dice*/) {
    const double size = group.info().size();
    const auto run = [&](const Array& mask, const Array& sum) {
      Tensors x = party.Pieces(members, Arrays(members.size(), mask));
      Tensors doubled;
      for (Tensor& piece : x) {
        piece = Must(ops::Nonzero(piece));
        doubled.push_back(Must(ops::Add(piece, piece)));
      }
      const Arrays sums(members.size(), sum), twice(members.size(), Reduced({sum, sum}));
      party.Expect(Must(ops::AllReduce(doubled, group)), members, twice, DType::kI64);
      check::Ok(ops::AllReduceInPlace(x, group));
      party.Expect(x, members, sums, DType::kI64);
    };
    run({{4}, {0, 1, 0, 1}}, {{2, 1}, {size, 3 * size}});
    run(Filled({4}, 0), {{0, 1}, {}});
  });
}

}  // namespace
}  // namespace eagervm::testing
