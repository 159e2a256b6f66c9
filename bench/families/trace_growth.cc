// How the cost of reading and analysing a trace grows with its length. See ../growth.h.
#include <fmt/format.h>

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

#include "growth.h"
#include "rig.h"
#include "trace/analysis/critical_path.h"
#include "trace/analysis/plan.h"
#include "trace/native_writer.h"
#include "trace/read/read_trace.h"

namespace eagervm::bench::trace_growth {
namespace {

// A decoder: each token appends a row to a cache, and then attends to all rows so far.
trace::Trace Decoder(size_t tokens) {
  using trace::Use;
  constexpr trace::StorageId kToken = 0, kCache = 1;
  trace::Trace trace;
  trace.names = {"append", "attend"};
  trace.num_storages = 2;
  for (uint64_t i = 0; i < tokens; ++i) {
    trace.instructions.push_back(
        {.name = 0, .accesses = {{kToken, Use::kRead}, {kCache, Use::kWrite, i, i + 1}}});
    trace.instructions.push_back(
        {.name = 1, .accesses = {{kCache, Use::kRead, 0, i + 1}, {kToken, Use::kWrite}}});
  }
  return trace;
}

void TraceLength(Device /*device*/, size_t tokens, Meter& meter) {
  const std::shared_ptr<std::FILE> file(std::tmpfile(), [](std::FILE* opened) {
    if (opened != nullptr) std::fclose(opened);
  });
  if (file == nullptr) throw std::runtime_error("cannot create a temporary file");
  const std::string path = fmt::format("/proc/self/fd/{}", fileno(file.get()));
  Require(WriteNativeTrace(Decoder(tokens), path));

  meter.Start();
  const trace::Trace trace = Require(trace::ReadTrace(path));
  const trace::Job job = Require(trace::Job::Create({&trace, 1}));
  const trace::Job::Rank& rank = job.ranks()[0];
  const trace::CriticalPath critical = FindCriticalPath(rank.order, rank.weights);
  const std::vector<double> slack = Slack(rank.order, rank.weights, critical);
  const trace::Plan plan = MakePlan(job, {.streams = 4});
  meter.Stop();
  CheckAgainstSerial("the critical path", critical.instructions.size(), 2 * tokens);
  CheckAgainstSerial("the first slack", static_cast<uint64_t>(slack[0]), 0);
  CheckAgainstSerial("the lower bound", static_cast<uint64_t>(plan.lower_bound), 2 * tokens);
}

}  // namespace

void Add(Benchmarks& all) { AddGrowthRows({"trace_length", 5000, 100, TraceLength}, all); }

}  // namespace eagervm::bench::trace_growth
