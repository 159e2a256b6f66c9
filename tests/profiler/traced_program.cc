// An embedder for EAGERVM_TRACE to record: traced_program SCENE [RANK].
#include <eagervm/eagervm.h>
#include <eagervm/profiler.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <utility>

namespace ev = eagervm;

namespace {

std::unique_ptr<ev::Vm> vm;  // Static, so that it is destroyed after main.

void Work(ev::Vm& on, ev::Name name, int count = 2) {
  const ev::Stream stream = on.NewStream(ev::Device::Cpu()).value();
  const ev::Object object = on.NewObject();
  for (int i = 0; i < count; ++i) {
    ev::ThrowIfError(on.Submit(stream, {.name = name, .writes = {object}}, [] {}));
  }
}

void AwaitGrowth(const char* path, uintmax_t size) {
  while (std::filesystem::file_size(path) == size) std::this_thread::yield();
}

int StatusOf(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0 ? 0 : 1;
}

// Each part reaches the file before the next is made, and one object goes through them all.
void WriteInParts(int parts) {
  const char* const path = std::getenv("EAGERVM_TRACE");
  const ev::Object object = vm->NewObject();
  for (int i = 0; i < parts; ++i) {
    const uintmax_t size = std::filesystem::file_size(path);
    ev::ThrowIfError(vm->Submit(vm->control_stream(), {.name = "part", .writes = {object}}, [] {}));
    AwaitGrowth(path, size);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string scene = argv[1];
  if (scene == "early-fork") {  // The child has come and gone before the parent makes a Vm.
    const pid_t child = fork();
    if (child == 0) {
      Work(*ev::Vm::Create().value(), "child");
      return 0;
    }
    std::cout << child;
    if (StatusOf(child) != 0) return 1;
  }
  auto made = ev::Vm::Create({.rank = argc > 2 ? std::stoi(argv[2]) : 0});
  if (!made.ok()) {
    std::cerr << made.status().message();
    return 3;
  }
  vm = *std::move(made);
  if (scene == "killed") {
    WriteInParts(3);
    std::raise(SIGKILL);
  }
  Work(*vm, "first");
  if (scene == "static") {  // Its work ends after main has.
    ev::ThrowIfError(vm->Submit(vm->NewStream(ev::Device::Cpu()).value(), {.name = "slow"}, [] {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }));
    return 0;
  }
  ev::ThrowIfError(vm->Synchronize());
  if (scene == "stuck") {
    static ev::Completion* const kNever = new ev::Completion;
    ev::ThrowIfError(
        vm->Submit(vm->NewStream(ev::Device::Cpu()).value(), {.name = "stuck"},
                   [](ev::Completion completion) { *kNever = std::move(completion); }));
    vm->IsReady(vm->NewObject()).IgnoreError();  // The scheduler has taken it in.
    static ev::Vm* volatile leaked = vm.release();
    std::exit(leaked != nullptr ? 0 : 1);
  }
  if (scene == "two") Work(*ev::Vm::Create().value(), "second");
  if (scene == "own") {
    ev::ThrowIfError(vm->StartProfiler({.max_bytes = 1 << 20}));
    ev::RecordEvent(*vm, "range").End();
    Work(*vm, "own", 3);
    std::cout << vm->StopProfiler().value().instructions();
  }
  if (scene == "fork" || scene == "idle-fork" || scene == "exec") {
    const pid_t child = fork();
    if (child == 0) {
      if (scene == "exec") execl(argv[0], argv[0], "plain", nullptr);
      ev::RecordEvent(*vm, "of the parent's Vm").End();
      if (scene == "fork") Work(*ev::Vm::Create().value(), "child");
      std::exit(0);
    }
    std::cout << child;
    if (StatusOf(child) != 0) return 1;
  }
  Work(*vm, "last", 1);
  vm.reset();
}
