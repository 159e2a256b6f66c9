"""The planted faults. Run as a program, checks that each still applies."""

import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Fault:
    name: str
    file: str  # Under src. A header costs more, since all that includes it is compiled again.
    old: str
    new: str
    first: str  # The Meson test to try first.
    cases: str = ""  # If that is slow, a pattern for those of its cases to try before it.

    def planted(self) -> str:
        text = (ROOT / self.file).read_text()
        if (count := text.count(self.old)) != 1:
            sys.exit(f"{self.name} no longer applies: {self.file} has {count} of:\n{self.old}")
        return text.replace(self.old, self.new)


FAULTS = [
    Fault(
        "write-forgets-a-reader",
        "src/vm/order/hazards.cc",
        "if (!read.KnownReached()) continue;",
        "",
        "vm-wake",
    ),
    Fault(
        "callback-takes-the-fast-path",
        "src/vm/order/scheduler.cc",
        "if (kind == Kind::kBarrier && busy_.empty()) {",
        """if (kind == Kind::kComputeCallback) {
             absl::Status no_failure;
             message.ops->run(message.step(), &no_failure).IgnoreError();
           }
           if (kind == Kind::kComputeCallback || (kind == Kind::kBarrier && busy_.empty())) {""",
        "vm-sequential",
    ),
    Fault(
        "brief-step-ignores-a-lease",
        "src/vm/order/scheduler.cc",
        "idle_ = busy_.empty() && !holds_.any_open();",
        "idle_ = busy_.empty();",
        "vm-access",
    ),
    Fault(
        "overflow-wakes-nobody",
        "src/vm/base/intake.cc",
        "return {overflow_.back().message(), kStamped, kAsleep};",
        "return {overflow_.back().message(), kStamped, 0};",
        "vm-wake",
    ),
    Fault(
        "memory-is-reused-early",
        "src/tensor/memory/allocator.cc",
        "  Retire(block);\n  --retiring_;",
        "  block->object.Reset();\n  Return(block);\n  --retiring_;",
        "tensor-memory",
    ),
    Fault(
        "barrier-holds-nothing-back",
        "src/vm/order/scheduler.cc",
        "waits_.Add(last_barrier_);",
        "",
        "vm-sequential",
    ),
    Fault(
        "poison-is-not-passed-on",
        "src/vm/errors/outcomes.cc",
        "return PoisonOutputs(turn, std::move(error), !has_run);",
        "return error;",
        "vm-errors",
    ),
    Fault(
        "look-ahead-ignores-its-own-stream",
        "src/vm/order/scheduler.cc",
        "order == Queue::Order::kFifo || order == Queue::Order::kNone;",
        "true;",
        "vm-look-ahead",
    ),
    Fault(
        "host-waits-only-for-the-launch",
        "src/vm/run/device_queue.cc",
        "device != nullptr && device->backend_ == backend_ ?",
        "device == nullptr || device->backend_ == backend_ ?",
        "vm-device",
    ),
    Fault(
        "release-overtakes-a-reader",
        "src/vm/order/dropped_objects.cc",
        "hazards_.Collect({slot, Use::kWrite}, nullptr, last_uses_);",
        "hazards_.Collect({slot, Use::kRead}, nullptr, last_uses_);",
        "vm-releases",
    ),
    Fault(
        "shutdown-drops-late-work",
        "src/vm/base/intake.cc",
        "if (sender == Sender::kInside && StageOf(tail) != Stage::kOpen) NoteLateWork();",
        "",
        "vm-lifetimes",
        "destroying the Vm*",
    ),
    Fault(
        "shutdown-overlooks-a-late-release",
        "src/vm/api/objects.cc",
        "engine.intake().NoteLateWork();",
        "",
        "vm-wake",
    ),
    Fault(
        "blocked-leader-is-never-deposed",
        "src/vm/run/worker_group.cc",
        "if (worker.guarded_progress == leader_progress_.load()) leader_.store(nullptr);",
        "",
        "vm-threads",
    ),
    Fault(
        "pool-ignores-its-own-tasks",
        "src/vm/run/pool/task_graph.cc",
        "return earlier->successors.Append(task), false;",
        "continue;",
        "vm-pools",
    ),
    Fault(
        "batch-spans-a-wait",
        "src/vm/run/pool/pool_queue.cc",
        "std::max(last_alone_, last_awaited_)",
        "last_alone_",
        "vm-pools",
    ),
    Fault(
        "stuck-batch-is-kept",
        "src/vm/run/pool/pool_queue.cc",
        "CloseBatchesUpTo(batches_ - std::min(batches_, kRoundsOfStuckBatch * seats_.size()));",
        "",
        "vm-pools",
    ),
    Fault(
        "woken-worker-stays-bound",
        "src/vm/threads/threaded_driver.cc",
        "worker.steering.End();",
        "",
        "vm-steering",
    ),
    Fault(
        "caller-helps-without-leave",
        "src/vm/run/pool/pool_queue.h",
        "bool callers_help() const { return callers_help_; }",
        "bool callers_help() const { return true; }",
        "vm-pools",
    ),
    Fault(
        "step-on-the-caller-does-not-wait",
        "src/vm/order/scheduler.cc",
        "  if (!MayRunInline(message, queue) ||",
        "  if (!queue.options().runs_brief_inline ||",
        "vm-on-caller",
    ),
    Fault(
        "step-sends-to-a-sleeping-vm-thread",
        "src/vm/threads/stand_in.cc",
        "return RoleIn(options_).role == Role::kOutside &&",
        "return RoleIn(options_).role != Role::kOutside ||",
        "simulation-mode",
    ),
    Fault(
        "sender-leaves-a-drop-unwatched",
        "src/vm/threads/stand_in.cc",
        "scheduler_.dropped().StopPolling();",
        "{}",
        "simulation-mode",
    ),
    Fault(
        "polled-drop-is-released-early",
        "src/vm/order/dropped_objects.cc",
        "unused ? Release(drop, order) : Watch(drop, order, 0);",
        "Release(drop, order);",
        "vm-releases",
    ),
]

if __name__ == "__main__":
    for fault in FAULTS:
        fault.planted()
    print(f"all {len(FAULTS)} faults apply")
