// The textbook loop, in which each kernel says which tiles it reads and which it changes. The pool
// works out from that what can run at once.
#pragma once

#include <eagervm/eagervm.h>

#include <vector>

#include "tiles.h"

inline absl::Status Factorise(eagervm::Vm& vm, const eagervm::Stream& pool, Tiles& a) {
  std::vector<eagervm::Object> objects(Tiles::Index(a.count(), 0));
  for (eagervm::Object& object : objects) object = vm.NewObject();
  const auto tile = [&](int i, int j) -> eagervm::ObjectRef { return objects[Tiles::Index(i, j)]; };

  absl::Status status;
  for (int k = 0; k < a.count(); ++k) {
    // If this fails, every kernel that depends on it is skipped.
    status.Update(vm.Submit(pool, {.writes = {tile(k, k)}}, [&a, k] {
      return a.Potrf(k) ? absl::OkStatus() : absl::InvalidArgumentError("not positive definite");
    }));
    for (int i = k + 1; i < a.count(); ++i) {
      status.Update(vm.Submit(pool, {.reads = {tile(k, k)}, .writes = {tile(i, k)}},
                              [&a, i, k] { a.Trsm(i, k); }));
    }
    for (int i = k + 1; i < a.count(); ++i) {
      status.Update(vm.Submit(pool, {.reads = {tile(i, k)}, .writes = {tile(i, i)}},
                              [&a, i, k] { a.Syrk(i, k); }));
      for (int j = k + 1; j < i; ++j) {
        status.Update(vm.Submit(pool, {.reads = {tile(i, k), tile(j, k)}, .writes = {tile(i, j)}},
                                [&a, i, j, k] { a.Gemm(i, j, k); }));
      }
    }
  }
  status.Update(vm.Synchronize(pool));
  return status;
}
