// A classifier of 28 by 28 images, with one hidden layer.
#pragma once

#include <eagervm/comm/group.h>

#include <array>
#include <cstdint>
#include <vector>

#include "tape.h"

namespace training {

inline constexpr int64_t kSide = 28;
inline constexpr int64_t kPixels = kSide * kSide;
inline constexpr int64_t kClasses = 10;
inline constexpr int64_t kDefaultHidden = 128;

struct Examples {
  int64_t size() const { return labels.numel(); }

  Tensor images;  // f32 [count, kPixels]
  Tensor labels;  // i64 [count]
};

// Every member of a group has a replica, and all replicas stay equal.
class Mlp {
 public:
  static constexpr int kParameters = 4;  // The weight and the bias of each layer.
  using Parameters = std::array<Tensor, kParameters>;

  // The weights come from a hash, so that another framework can start from the same ones.
  Mlp(eagervm::Context& context, eagervm::Group group, int64_t hidden);

  // Submits one step of gradient descent, and returns the whole batch's loss before it. Does not
  // wait. Every rank gives the same batch, of which each member takes its Share.
  Tensor Step(const Examples& batch, double learning_rate);

  // The rest is about this process's first replica.

  // The share of `examples` that it gets right. Waits.
  double Accuracy(const Examples& examples);
  const Parameters& parameters() const { return replicas_[0].parameters; }
  Device device() const { return replicas_[0].device; }

 private:
  struct Replica {
    int member;
    Device device;
    Parameters parameters;
    Tape tape;
  };

  eagervm::Context& context_;
  const eagervm::Group group_;
  std::vector<Replica> replicas_;
};

}  // namespace training
