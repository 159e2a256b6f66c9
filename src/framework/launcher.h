// Whether this process is one of several. It can tell without MPI.
#pragma once

#include <cstdlib>
#include <string>

namespace training {

// The rank that mpirun, mpiexec or srun has given this process. Empty if none of them started it.
inline std::string LauncherRank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (const char* rank = std::getenv(name)) return rank;
  }
  return "";
}

// Whether this process is the one that prints.
inline bool IsFirstRank() { return LauncherRank().empty() || LauncherRank() == "0"; }

}  // namespace training
