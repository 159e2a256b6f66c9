// Runs the eagervm-bench executable. No test depends on how long anything takes.
#include "support/tool.h"

#include <sched.h>
#include <simdjson.h>

#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "cores.h"
#include "support/catch.h"
#include "trace/files.h"

namespace eagervm::testing {
namespace {

using Strings = std::vector<std::string>;

std::string Output(const Strings& arguments) {
  const ToolResult result = RunTool(EAGERVM_BENCH_CPU_EXE, arguments);
  CAPTURE(result.err);
  REQUIRE(result.status == 0);
  CHECK(result.err.empty());
  return result.out;
}

Strings Lines(const std::string& text) {
  Strings lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

bool HasTwoCores() {
  cpu_set_t allowed;
  REQUIRE(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  return CPU_COUNT(&allowed) > 1;
}

void CheckRefused(const Strings& arguments, int status, const std::string& cause,
                  const char* tool = EAGERVM_BENCH_CPU_EXE) {
  CAPTURE(arguments);
  CheckOneLineError(RunTool(tool, arguments), status, cause);
}

TEST_CASE("--list names each benchmark once, and has every family", "[bench]") {
  const Strings names = Lines(Output({"--list"}));
  const std::set<std::string> distinct(names.begin(), names.end());
  CHECK(distinct.size() == names.size());
  for (const char* name : {"throughput/chain/brief",
                           "throughput/training/workers",
                           "round_trip/p99/workers",
                           "source",
                           "callback/infer",
                           "callback/compute",
                           "barrier/brief",
                           "ranges/stencil/workers",
                           "lease/after_task",
                           "on_release/brief",
                           "step/64_bytes/brief",
                           "step/512_bytes/workers",
                           "backlog/memory",
                           "metg/80/workers",
                           "round_trip/core_to_core",
                           "round_trip/p50_over_core_to_core/brief",
                           "callback/compute_over_alone/brief",
                           "efficiency/random_10us/look_ahead_32",
                           "scale/million_objects/brief",
                           "scale/256_streams/workers",
                           "scale/4_producers/brief",
                           "one_core/fan/brief",
                           "beside_busy/chain/workers",
                           "profiler/workers",
                           "profiler/pool",
                           "on_caller/1000_queued",
                           "brief_release/brief",
                           "growth/ranges/time",
                           "growth/trace_length/memory"}) {
    CAPTURE(name);
    CHECK(distinct.contains(name));
  }
}

TEST_CASE("--quick --json runs and verifies every listed benchmark", "[bench]") {
  simdjson::dom::parser parser;
  const simdjson::dom::object json = parser.parse(Output({"--quick", "--json"}));
  CHECK(bool(json["quick"]));
  Strings names;
  for (const simdjson::dom::object row : json["benchmarks"]) {
    names.emplace_back(std::string_view(row["name"]));
    CAPTURE(names.back());
    CHECK_FALSE(std::string_view(row["unit"]).empty());
    if (row["skipped"].is_string()) {
      // No task is long enough for 80% on a machine that is busy.
      CHECK((names.back().starts_with("metg/") || !HasTwoCores() ||
             Contains(std::string_view(row["skipped"]), "glibc's allocator")));
      continue;
    }
    CHECK(row["median"].is_number());
    CHECK(row["spread"].is_number());
    CHECK(uint64_t(row["samples"]) > 1);
  }
  CHECK(names == Lines(Output({"--list"})));
}

TEST_CASE("On one core the rows that need two say so, and the others run", "[bench]") {
  const bench::Confinement one_core(1);
  for (const char* filter : {"metg/", "efficiency/", "core_to_core", "beside_busy/"}) {
    const Strings table = Lines(Output({"--quick", "--filter", filter}));
    REQUIRE(table.size() > 1);
    for (size_t i = 1; i < table.size(); ++i)
      CHECK(table[i].ends_with("skipped: it needs 2 cores"));
  }
  simdjson::dom::parser parser;
  const simdjson::dom::array rows =
      parser.parse(Output({"--quick", "--json", "--filter", "/chain/brief"}))["benchmarks"];
  REQUIRE(rows.size() == 3);
  for (const simdjson::dom::object row : rows) {
    const bool needs_two = std::string_view(row["name"]).starts_with("beside_busy/");
    CHECK(row["skipped"].is_string() == needs_two);
    CHECK(row["median"].is_number() != needs_two);
  }
}

TEST_CASE("--list --json gives names and units without measuring", "[bench]") {
  simdjson::dom::parser parser;
  const simdjson::dom::array rows =
      parser.parse(Output({"--list", "--json", "--filter", "backlog"}))["benchmarks"];
  REQUIRE(rows.size() == 1);
  CHECK(std::string_view(rows.at(0)["unit"]) == "MiB");
  CHECK(rows.at(0)["median"].error() == simdjson::NO_SUCH_FIELD);
}

TEST_CASE("--filter selects by any part of the name", "[bench]") {
  const Strings names = {"throughput/fan/brief", "throughput/fan/workers", "throughput/fan/pool"};
  CHECK(Lines(Output({"--list", "--filter", "put/fan/"})) == names);

  const Strings table = Lines(Output({"--quick", "--filter", "put/fan/"}));
  REQUIRE(table.size() == 1 + names.size());
  for (const char* column : {"name", "median", "spread", "unit"}) CHECK(Contains(table[0], column));
  for (size_t i = 0; i < names.size(); ++i) {
    CHECK(table[i + 1].starts_with(names[i]));
    CHECK(table[i + 1].ends_with("ns/task"));
  }
}

#ifdef EAGERVM_MPIRUN
TEST_CASE("Under mpirun only the rows for MPI run, and rank 0 alone prints", "[bench]") {
  const ToolResult result = RunTool(EAGERVM_MPIRUN, {"3", EAGERVM_BENCH_EXE, "--quick", "--json"});
  CAPTURE(result.out, result.err);
  REQUIRE(result.status == 0);
  simdjson::dom::parser parser;
  Strings names;
  for (const simdjson::dom::object row : parser.parse(result.out)["benchmarks"]) {
    names.emplace_back(std::string_view(row["name"]));
    CHECK(double(row["median"]) > 0);
  }
  CHECK(names == Strings{"mpi/all_reduce_4MiB/eagervm", "mpi/all_reduce_4MiB/bare",
                         "mpi/all_reduce_4MiB/over_bare"});
  CHECK_FALSE(Contains(Output({"--list"}), "mpi/"));

  const ToolResult refused =
      RunTool(EAGERVM_MPIRUN, {"2", EAGERVM_BENCH_EXE, "--device", "cuda:0"});
  CHECK(refused.status == 2);
  CHECK(Contains(refused.err, "do not use a GPU"));
}
#endif

#ifdef EAGERVM_NO_MPI
TEST_CASE("A build without MPI says so under a launcher", "[bench]") {
  const ToolResult result = RunTool("/usr/bin/env", {"OMPI_COMM_WORLD_RANK=1", EAGERVM_BENCH_EXE});
  CHECK(result.status == 1);
  CHECK(Contains(result.err, "this build has no MPI"));
}
#endif

#ifdef EAGERVM_BENCH_TENSOR
TEST_CASE("A program needs no more memory than its calls", "[bench]") {
  simdjson::dom::parser parser;
  const simdjson::dom::array rows =
      parser.parse(Output({"--quick", "--json", "--filter", "peak_over_eager"}))["benchmarks"];
  CHECK(double(rows.at(0)["median"]) <= 1);
}

TEST_CASE("--trace adds a row for the allocations of a trace", "[bench]") {
  // Three storages of 4096 bytes, two of which are live at a time.
  const auto neg = [](int id) {
    return Node{id,
                "neg",
                "neg(Tensor x) -> Tensor",
                {Tensor(id, "cpu", 1024)},
                {Tensor(id + 1, "cpu", 1024)}};
  };
  const TempFile trace(TraceText({neg(1), neg(2)}));
  CHECK(Contains(Output({"--trace", trace.path(), "--filter", "/trace/", "--json"}),
                 R"("median":1,)"));
  const ToolResult traced =
      RunTool("/usr/bin/env", {"EAGERVM_TRACE=" + trace.path(), EAGERVM_BENCH_EXE, "--trace",
                               trace.path(), "--filter", "/trace/", "--quick"});
  CHECK(traced.status == 0);
  CHECK(ReadText(trace.path()) == TraceText({neg(1), neg(2)}));

  CheckRefused({"--filter", "/trace/"}, 1, "'/trace/'");
  CheckRefused({"--trace", "no such file"}, 2, "no such file");
  const TempFile damaged("not a trace");
  CheckRefused({"--trace", damaged.path(), "--filter", "/trace/", "--json"}, 1, damaged.path());
}
#endif

TEST_CASE("A filter that matches nothing is an error", "[bench]") {
  CheckRefused({"--filter", "no such row"}, 1, "'no such row'");
  CheckRefused({"--filter", "no such row", "--json"}, 1, "'no such row'");
  CheckRefused({"--filter", "no such row", "--list"}, 1, "'no such row'");
}

TEST_CASE("A bad command line is a usage error", "[bench]") {
  CheckRefused({"--fast"}, 2, "--fast");
  CheckRefused({"--filter"}, 2, "--filter");
  CheckRefused({"chain"}, 2, "chain");
}

TEST_CASE("The rows run on any CPU, and --device refuses what is no CPU or GPU", "[bench]") {
  CHECK(Output({"--device", "cpu:3", "--list"}) == Output({"--list"}));
  CHECK(Contains(Output({"--device", "cpu:3", "--quick", "--filter", "put/fan/"}), "ns/task"));
#ifdef EAGERVM_BENCH_TENSOR
  CHECK(Contains(Output({"--device", "cpu:3", "--quick", "--filter", "tensor/"}), "ratio"));
  CheckRefused({"--device", "cuda:0", "--trace", "."}, 2, "--trace");
#endif
  for (const char* device : {"tpu:0", "cuda:", "cuda:-1", "CUDA", "0"}) {
    CheckRefused({"--device", device}, 2, "--device");
  }
}

TEST_CASE("A missing GPU is an error, even for a list", "[bench]") {
  CheckRefused({"--device", "cuda:9999"}, 1, "cuda:9999 cannot be used", EAGERVM_BENCH_EXE);
  CheckRefused({"--device", "cuda:9999", "--list"}, 1, "cuda:9999 cannot be used",
               EAGERVM_BENCH_EXE);
}

TEST_CASE("--version and --help succeed", "[bench]") {
  CHECK(Output({"--version"}) == "eagervm-bench " EAGERVM_BENCH_VERSION "\n");
  CHECK(Contains(Output({"--help"}), "--filter TEXT"));
}

}  // namespace
}  // namespace eagervm::testing
