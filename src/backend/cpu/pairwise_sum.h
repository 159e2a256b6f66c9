// Sums whose rounding error grows with the logarithm of the number of terms. Terms are added in
// short blocks, and the blocks' sums in a binary tree. The order of the additions depends only on
// the terms' positions, so equal terms give equal bits wherever they lie in memory.
#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <array>
#include <bit>

#include "backend/cpu/kernels.h"

namespace eagervm::cpu {

// How many terms are added one after another before their sum joins the tree.
inline constexpr int64_t kTermsInTurn = 16;

// The trees of up to `width` sums, which get their blocks together.
template <class Total>
class SumTrees {
 public:
  SumTrees(int64_t width, int64_t most_blocks)
      : width_(width), rows_(width * (64 - std::countl_zero<uint64_t>(most_blocks) + 1)) {}

  // The caller puts a block's sum for each tree here, and then calls Push.
  Total* next() { return rows_.data() + height_ * width_; }
  void Push() {
    ++height_;
    for (uint64_t carries = blocks_++; (carries & 1) != 0; carries >>= 1) JoinTopTwo();
  }
  // Returns the sums, of at least one block, and begins new ones.
  const Total* Finish() {
    while (height_ > 1) JoinTopTwo();
    height_ = 0;
    blocks_ = 0;
    return rows_.data();
  }

 private:
  void JoinTopTwo() {
    Total* const below = rows_.data() + (--height_ - 1) * width_;
    VectorLoop(below, width_, formulas::Add(), below, below + width_);
  }

  const int64_t width_;
  absl::InlinedVector<Total, 256> rows_;  // A stack, with a row for each set bit of `blocks_`.
  int64_t height_ = 0;
  uint64_t blocks_ = 0;
};

// One sum after another, each of `count` terms, which is at least 1.
template <class T>
class PairwiseSum {
 public:
  using Total = formulas::Total<T>;

  explicit PairwiseSum(int64_t count) : count_(count), left_(count), tree_(1, count / kBlock + 1) {}

  void Add(Strided<T> terms, int64_t count) {
    for (int64_t done = 0; done < count;) {
      const int64_t block = std::min(kBlock, left_);
      const int64_t taken = std::min(block - gathered_, count - done);
      const Strided<T> part = {terms.data + done * terms.step, terms.step};
      done += taken;
      if (taken == block && part.step == 1) {
        PushBlock(part.data, block);
        continue;
      }
      for (int64_t i = 0; i < taken; ++i) buffer_[gathered_ + i] = part[i];
      gathered_ += taken;
      if (gathered_ == block) PushBlock(buffer_.data(), block);
    }
  }
  // Once all the terms have been added.
  Total Finish() {
    left_ = count_;
    return *tree_.Finish();
  }

 private:
  // A block's terms are dealt out to this many sums, which vector instructions add together.
  static constexpr int64_t kLanes = 8;
  static constexpr int64_t kBlock = kLanes * kTermsInTurn;

  void PushBlock(const T* terms, int64_t count) {
    Total lanes[kLanes] = {};
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; ++lane) {
        lanes[lane] += formulas::Convert<Total>(terms[i + lane]);
      }
    }
    Total sum = ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) +
                ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
    for (; i < count; ++i) sum += formulas::Convert<Total>(terms[i]);
    *tree_.next() = sum;
    tree_.Push();
    left_ -= count;
    gathered_ = 0;
  }

  const int64_t count_;
  int64_t left_;  // The terms that are not in the tree yet.
  SumTrees<Total> tree_;
  std::array<T, kBlock> buffer_;  // For a block that is not contiguous.
  int64_t gathered_ = 0;
};

}  // namespace eagervm::cpu
