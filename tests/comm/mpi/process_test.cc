// How processes join, fail and end under MPI. The watchdog catches an mpirun that does not return.
#include "support/rig.h"
#include "support/tool.h"

namespace eagervm::testing {
namespace {

ToolResult Launch(int ranks, const char* program) {
  return RunTool(EAGERVM_MPIRUN, {std::to_string(ranks), EAGERVM_MPI_PROGRAM, program});
}

void ExpectSuccess(const ToolResult& result, std::initializer_list<const char*> lines) {
  INFO(result.err);
  CHECK(result.status == 0);
  for (const char* line : lines) ExpectContains(result.out, line);
}

TEST_CASE("MPI is initialised and finalised for an embedder that has not", "[mpi]") {
  ExpectSuccess(Launch(2, "plain"), {"rank 0 of 2 has 3", "rank 1 of 2 has 3"});
}

TEST_CASE("without mpirun a process is the only rank", "[mpi]") {
  ExpectSuccess(RunTool(EAGERVM_MPI_PROGRAM, {"plain"}), {"rank 0 of 1 has 1"});
}

TEST_CASE("an embedder that initialised MPI keeps it, and its own messages", "[mpi]") {
  ExpectSuccess(Launch(2, "own-initialisation"), {"rank 1 of 2 has 3", "received 7"});
}

TEST_CASE("ranks are those of the embedder's communicator", "[mpi]") {
  ExpectSuccess(Launch(3, "own-communicator"),
                {"rank 0 of 2 has 4", "rank 1 of 2 has 4", "rank 0 of 1 has 2"});
}

TEST_CASE("a null communicator, one thread and a finalised MPI are refused", "[mpi]") {
  ExpectSuccess(Launch(1, "refusals"), {"is null", "MPI_THREAD_MULTIPLE", "has been finalised"});
}

TEST_CASE("mpirun ends when a rank is killed or exits with an error", "[mpi]") {
  // Open MPI adds 128 to the signal's number, and MPICH does not.
  CHECK(Launch(2, "killed").status % 128 == 9);
  CHECK(Launch(2, "exits").status == 3);
}

TEST_CASE("a rank that leaves without its collective gives the other a timeout", "[mpi]") {
  ExpectSuccess(Launch(2, "absent"),
                {"all_reduce_ #1 of group {0/cpu:0, 1/cpu:0}: timed out waiting for rank 1"});
}

TEST_CASE("a rank that comes after its peer has given up gets an error, and the job ends",
          "[mpi]") {
  const ToolResult result = Launch(2, "late");
  ExpectContains(result.out, "}: timed out waiting for rank 1");
  ExpectContains(result.out, "}: rank 0 failed: timed out waiting for rank 1");
}

TEST_CASE("AddTo times out if a rank never calls it", "[mpi]") {
  const ToolResult result = Launch(2, "never-joins");
  CHECK(result.status == 4);
  ExpectContains(result.out, "DEADLINE_EXCEEDED: mpi::AddTo");
}

TEST_CASE("a queued broadcast is delivered however the process ends", "[mpi]") {
  const char* program = GENERATE("global-context", "exit-with-context", "exit-on-another-thread",
                                 "joined-on-another-thread", "finalize-with-context");
  INFO(program);
  ExpectSuccess(Launch(2, program), {"rank 1 got 7"});
}

TEST_CASE("the destructor of a global may call a collective", "[mpi]") {
  ExpectSuccess(Launch(2, "collective-in-destructor"), {"rank 0 of 2 has 3", "rank 1 of 2 has 3"});
}

TEST_CASE("ranks may exit while other threads keep calling collectives", "[mpi]") {
  const ToolResult result = Launch(2, "exit-during-collectives");
  ExpectSuccess(result, {"rank 0 exits", "rank 1 exits"});
  CHECK(result.out.find("wrong") == std::string::npos);
  const ToolResult failed = Launch(2, "fail-during-collectives");
  INFO(failed.err);
  CHECK(failed.status == 3);
}

TEST_CASE("a step may exit the process", "[mpi]") {
  ExpectSuccess(Launch(2, "exit-in-step"), {"rank 0 of 2 has 3", "rank 1 of 2 has 3"});
}

TEST_CASE("a child that is forked during a transfer leaves its parent's MPI alone", "[mpi]") {
  ExpectSuccess(Launch(2, "forks"), {"10 of 10 children were refused and exited",
                                     "rank 0 of 2 has 3", "rank 1 of 2 has 3"});
}

TEST_CASE("a wait for a rank that has left ends long before its timeout", "[mpi]") {
  ExpectSuccess(Launch(2, GENERATE("peer-destroys-context", "peer-exits")), {"rank 1 has left"});
}

TEST_CASE("a message of the wrong length is an error, and the network goes on", "[mpi]") {
  ExpectSuccess(Launch(2, "wrong-lengths"),
                {"DATA_LOSS: rank 0 sent 0 bytes where 8 were expected",
                 "DATA_LOSS: rank 0 sent 4 bytes where 8 were expected",
                 "DATA_LOSS: rank 0 sent 9 bytes where 8 were expected",
                 "DATA_LOSS: rank 0 sent 100000 bytes where 900000 were expected",
                 "DATA_LOSS: rank 0 sent 900000 bytes where 100000 were expected", "8 for 8: OK"});
}

TEST_CASE("a transfer that cannot be taken back stops its network", "[mpi]") {
  ExpectSuccess(Launch(2, "unreceived-transfer"),
                {"timed out waiting for rank 1", "a transfer was left unfinished"});
}

TEST_CASE("a network that has ended frees its communicator, and leaves no message", "[mpi]") {
  ExpectSuccess(Launch(2, "many-networks"),
                {"0 of 50 messages were stale", "few copies are left", "0 copies outlive MPI"});
}

TEST_CASE("joining does not call MPI while another network does", "[mpi]") {
  ExpectSuccess(Launch(2, "joins-during-exchange"), {"rank 0 saw 0 calls overlap"});
}

}  // namespace
}  // namespace eagervm::testing
