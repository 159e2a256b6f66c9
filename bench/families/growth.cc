// How the scheduler's cost grows along each dimension of its work. See ../growth.h.
#include "growth.h"

#include <chrono>
#include <future>
#include <memory>
#include <numeric>
#include <thread>
#include <vector>

#include "rig.h"

namespace eagervm::bench::growth {
namespace {

// A Vm whose one stream is held up by its first instruction, so that all of a workload is pending
// at once. Declare it after all that the steps use.
class HeldVm {
 public:
  // The first instruction writes input(), and ends with `outcome`.
  explicit HeldVm(Device device, absl::Status outcome = absl::OkStatus())
      : vm_(Require(Vm::Create({.max_in_flight = 1 << 20}))),
        stream_(Require(vm_->NewStream(device))),
        input_(vm_->NewObject()) {
    Require(vm_->Submit(stream_, {.name = "hold", .overwrites = {input_}},
                        [released = release_.get_future(), outcome = std::move(outcome)] {
                          released.wait();
                          return outcome;
                        }));
  }

  Vm* operator->() { return vm_.get(); }
  const Stream& stream() const { return stream_; }
  ObjectRef input() const { return input_; }

  // Notes the memory of the pending work, and lets it run.
  void Start(Meter& meter) {
    Require(vm_->IsReady(input_));  // The answer comes once all earlier work has been taken in.
    meter.NoteMemory();
    release_.set_value();
  }
  // The same, and stops the meter when the work has finished.
  absl::Status Finish(Meter& meter) {
    Start(meter);
    absl::Status status = vm_->Synchronize();
    meter.Stop();
    return status;
  }

 private:
  const std::unique_ptr<Vm> vm_;
  const Stream stream_;
  const Object input_;
  std::promise<void> release_;  // After an exception, destroying it lets the Vm finish.
};

// A decoder's cache: each item writes one more row, and then reads all rows so far.
void Ranges(Device device, size_t items, Meter& meter) {
  std::vector<uint64_t> rows(items);
  uint64_t sum = 0;
  HeldVm vm(device);
  const Object object = vm->NewObject();
  const ObjectRef cache = object;
  meter.Start();
  for (size_t i = 0; i < items; ++i) {
    Require(vm->Submit(vm.stream(), {.name = "append", .overwrites = {cache.Range(i, i + 1)}},
                       [&rows, i] { rows[i] = i + 1; }));
    Require(vm->Submit(vm.stream(), {.name = "attend", .reads = {cache.Range(0, i + 1)}},
                       [&rows, &sum, i] { sum += rows[i]; }));
  }
  Require(vm.Finish(meter));
  CheckAgainstSerial("the sum of the rows", sum, items * (items + 1) / 2);
}

// After one failure, each item is skipped, poisons a row of a table and a loss, and has an OnReady.
void Poison(Device device, size_t items, Meter& meter) {
  std::vector<uint8_t> told(items);
  HeldVm vm(device, absl::InternalError("it fails on purpose"));
  const Object table = vm->NewObject();
  const Object loss = vm->NewObject();
  meter.Start();
  for (size_t i = 0; i < items; ++i) {
    Require(vm->Submit(vm.stream(),
                       {.name = "update",
                        .reads = {vm.input()},
                        .writes = {ObjectRef(table).Range(i, i + 1)},
                        .overwrites = {loss}},
                       [] {}));
    Require(
        vm->OnReady({loss}, [&told, i](const absl::Status& status) { told[i] = !status.ok(); }));
  }
  vm.Finish(meter).IgnoreError();  // It is the first instruction's.
  Require(vm->Shutdown());
  CheckAgainstSerial("the count of errors passed to OnReady",
                     std::accumulate(told.begin(), told.end(), size_t{0}), items);
}

// Each item is a lease with an instruction behind it, and all the leases are held at once.
void Leases(Device device, size_t items, Meter& meter) {
  std::vector<uint64_t> values(items);
  uint64_t sum = 0;
  HeldVm vm(device);
  std::vector<Object> objects(items);
  for (Object& object : objects) object = vm->NewObject();
  std::vector<Lease> leases;
  leases.reserve(items);
  meter.Start();
  for (const Object& object : objects) {
    leases.push_back(Require(vm->Acquire(object, Access::kWrite)));
  }
  for (size_t i = 0; i < items; ++i) {
    Require(vm->Submit(vm.stream(), {.name = "read", .reads = {objects[i]}},
                       [&values, &sum, i] { sum += values[i]; }));
    values[i] = 1;
  }
  meter.NoteMemory();
  leases.clear();
  Require(vm.Finish(meter));
  CheckAgainstSerial("the sum of what the leases wrote", sum, items);
}

// Each item is a lease on a row of one table, and an instruction that reads the whole table.
void RowLeases(Device device, size_t items, Meter& meter) {
  std::vector<uint64_t> rows(items);
  uint64_t sum = 0;
  HeldVm vm(device);
  const Object table = vm->NewObject();
  std::vector<Lease> leases(items);
  meter.Start();
  for (size_t i = 0; i < items; ++i)
    leases[i] = Require(vm->Acquire(ObjectRef(table).Range(i, i + 1), Access::kWrite));
  for (size_t i = 0; i < items; ++i) {
    Require(vm->Submit(vm.stream(), {.name = "read", .reads = {table}},
                       [&rows, &sum, i] { sum += rows[i]; }));
    rows[i] = 1;
  }
  Require(vm->IsReady(table));  // So that the reads are taken in while every lease is held.
  meter.NoteMemory();
  leases.clear();
  Require(vm.Finish(meter));
  CheckAgainstSerial("the sum of what the leases wrote", sum, items);
}

// Each item is a lease that reads the whole of one table, and an instruction that writes a row.
void SharedLeases(Device device, size_t items, Meter& meter) {
  std::vector<uint64_t> rows(items, 1);
  HeldVm vm(device);
  const Object table = vm->NewObject();
  std::vector<Lease> leases(items);
  meter.Start();
  for (Lease& lease : leases) lease = Require(vm->Acquire(table, Access::kRead));
  for (size_t i = 0; i < items; ++i) {
    Require(vm->Submit(vm.stream(), {.name = "write", .writes = {ObjectRef(table).Range(i, i + 1)}},
                       [&rows, i] { ++rows[i]; }));
  }
  Require(vm->IsReady(table));  // So that the writes are taken in while every lease is held.
  meter.NoteMemory();
  leases.clear();
  Require(vm.Finish(meter));
  CheckAgainstSerial("the sum of the rows", std::accumulate(rows.begin(), rows.end(), uint64_t{0}),
                     2 * items);
}

// Each item is an OnReady for a row of a poisoned table, and an instruction that heals the row
// while every one of those callbacks is still pending.
void Healing(Device device, size_t items, Meter& meter) {
  size_t told = 0;
  HeldVm vm(device, absl::InternalError("it fails on purpose"));
  const ObjectRef table = vm.input();
  std::promise<void> healed;
  Require(vm->OnReady({table}, [done = healed.get_future()](const absl::Status&) { done.wait(); }));
  meter.Start();
  for (size_t i = 0; i < items; ++i) {
    Require(vm->OnReady({table.Range(i, i + 1)},
                        [&told](const absl::Status& status) { told += !status.ok(); }));
  }
  for (size_t i = 0; i < items; ++i)
    Require(
        vm->Submit(vm.stream(), {.name = "heal", .overwrites = {table.Range(i, i + 1)}}, [] {}));
  vm.Start(meter);
  Require(vm->WaitValue(table.Range(0, items)));
  healed.set_value();
  Require(vm->Shutdown());
  meter.Stop();
  CheckAgainstSerial("the count of errors passed to OnReady", told, items);
}

// Each item is a wait, a lease and a Synchronize that run out of time behind the same instruction.
void ExpiredWaits(Device device, size_t items, Meter& meter) {
  HeldVm vm(device);
  const Deadline past(Deadline::Clock::now());
  size_t expired = 0;
  meter.Start();
  for (size_t i = 0; i < items; ++i) {
    expired += absl::IsDeadlineExceeded(vm->Wait(vm.input(), past));
    expired += absl::IsDeadlineExceeded(vm->Acquire(vm.input(), Access::kWrite, past).status());
    expired += absl::IsDeadlineExceeded(vm->Synchronize(past));
  }
  Require(vm.Finish(meter));
  CheckAgainstSerial("the count of expired waits", expired, 3 * items);
}

// Each item is a thread, which spends most of its time blocked at the limit of instructions.
void Producers(Device device, size_t items, Meter& meter) {
  constexpr size_t kStepsEach = 40;
  size_t steps = 0;
  const std::unique_ptr<Vm> vm = Require(Vm::Create({.max_in_flight = 8}));
  const Stream stream = Require(vm->NewStream(device));
  const auto step = [&steps] {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    ++steps;
  };
  std::vector<std::future<void>> producers;
  producers.reserve(items);
  meter.Start();
  for (size_t i = 0; i < items; ++i) {
    producers.push_back(std::async(std::launch::async, [&] {
      for (size_t j = 0; j < kStepsEach; ++j) Require(vm->Submit(stream, {.name = "step"}, step));
    }));
  }
  meter.NoteMemory();
  for (std::future<void>& producer : producers) producer.get();
  Require(vm->Synchronize());
  meter.Stop();
  CheckAgainstSerial("the count of steps", steps, items * kStepsEach);
}

}  // namespace

void Add(Benchmarks& all) {
  AddGrowthRows({"ranges", 2000, 100, Ranges}, all);
  AddGrowthRows({"poison", 1000, 50, Poison}, all);
  AddGrowthRows({"leases", 1000, 50, Leases}, all);
  AddGrowthRows({"row_leases", 200, 20, RowLeases}, all);
  AddGrowthRows({"shared_leases", 200, 20, SharedLeases}, all);
  AddGrowthRows({"healing", 1000, 50, Healing}, all);
  AddGrowthRows({"expired_waits", 1000, 50, ExpiredWaits}, all);
  AddGrowthRows({"producers", 20, 2, Producers}, all);
}

}  // namespace eagervm::bench::growth
