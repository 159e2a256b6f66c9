// Factorises a matrix of 24 by 24 tiles on a pool, and checks every element of the result.
#include "factorise.h"

int main() {
  openblas_set_num_threads(1);  // The pool has the cores.
  auto vm = eagervm::Vm::Create().value();
  const eagervm::Stream pool = vm->NewPool(eagervm::Device::Cpu()).value();
  Tiles matrix(/*count=*/24, /*size=*/32);
  eagervm::ThrowIfError(Factorise(*vm, pool, matrix));
  return matrix.IsFactor() ? 0 : 1;
}
