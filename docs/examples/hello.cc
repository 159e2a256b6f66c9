#include <eagervm/eagervm.h>

int main() {
  auto vm = eagervm::Vm::Create().value();
  eagervm::Stream pool = vm->NewPool(eagervm::Device::Cpu()).value();
  eagervm::Object x = vm->NewObject(), y = vm->NewObject();
  int a = 0, b = 0;  // The values that x and y stand for.
  absl::Status status = vm->Submit(pool, {.overwrites = {x}}, [&] { a = 21; });
  status.Update(vm->Submit(pool, {.reads = {x}, .overwrites = {y}}, [&] { b = 2 * a; }));
  status.Update(vm->Wait(y));  // Both calls returned at once; this one waits.
  return status.ok() && b == 42 ? 0 : 1;
}
