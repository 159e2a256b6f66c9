#include "workload.h"

#include <ctime>
#include <utility>

#include "measurement.h"

namespace eagervm::bench {

Workload::Workload(const Pattern& pattern, size_t count, int extra_rounds)
    : tasks_(MakeTasks(pattern, count)), extra_rounds_(extra_rounds), variables_(kVariables) {
  for (const Task& task : tasks_) serial_output_sum_ += Run(task);
  serial_checksum_ = ChecksumAndReset();
}

uint64_t Workload::Run(const Task& task) { return RunTask(task, variables_.data(), extra_rounds_); }

double Workload::SerialNsPerTask() {
  const auto cpu_ns = [] {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
  };
  const int64_t start = cpu_ns();
  for (const Task& task : tasks_) Run(task);
  const int64_t ns = cpu_ns() - start;
  VerifyAndReset();
  return static_cast<double>(ns) / static_cast<double>(tasks_.size());
}

void Workload::VerifyAndReset() {
  CheckAgainstSerial("the checksum", ChecksumAndReset(), serial_checksum_);
}

void Workload::VerifyOutputSum(uint64_t sum) const {
  CheckAgainstSerial("the sum of the outputs", sum, serial_output_sum_);
}

uint64_t Workload::ChecksumAndReset() {
  uint64_t checksum = 0;
  for (Variable& variable : variables_) checksum = Mix(checksum ^ std::exchange(variable.value, 0));
  return checksum;
}

}  // namespace eagervm::bench
