#!/usr/bin/env bash
# Builds against conda-forge's libraries instead of the system's. To be sourced.

# use_conda_forge DIR. Installs the libraries there, unless it has them, and exports the variables
# that make builds and tests use them.
use_conda_forge() {
  local env=$1/conda-forge spdlog=$1/spdlog name
  local create=(micromamba create -y -q --override-channels -c conda-forge)
  [[ -d $env/conda-meta ]] ||
    "${create[@]}" -p "$env" libabseil fmt 'catch2>=3' simdjson rapidjson cli11 dlpack zlib \
      openblas mpich
  # mpich.pc asks for this name, which the package of libfabric 2.6 lacks.
  ln -sf libfabric.so.1 "$env/lib/libfabric.so"
  # The compiled spdlog would hold fmt back at the version that it was built with, so this takes its
  # headers alone.
  [[ -d $spdlog/conda-meta ]] || "${create[@]}" -p "$spdlog" --no-deps 'spdlog>=1.15'
  mkdir -p "$spdlog/headers"
  cat >"$spdlog/headers/spdlog.pc" <<PC
Name: spdlog
Description: spdlog as a header-only library
$(grep '^Version:' "$spdlog/lib/pkgconfig/spdlog.pc")
Requires: fmt
Cflags: -I$spdlog/include -DSPDLOG_FMT_EXTERNAL
PC

  # This hides the system's packages, its Open MPI among them.
  export PKG_CONFIG_LIBDIR=$env/lib/pkgconfig:$env/share/pkgconfig:$spdlog/headers
  unset PKG_CONFIG_PATH
  export CMAKE_PREFIX_PATH=$env MPI_HOME=$env MPICH_CXX=g++ PATH=$env/bin:$PATH
  export CPLUS_INCLUDE_PATH=$env/include # DLPack has no pkg-config file.
  # These libraries need the newer libstdc++ that lies beside them.
  export LDFLAGS="-L$env/lib -Wl,-rpath,$env/lib"
  for name in absl_status fmt spdlog catch2 simdjson RapidJSON CLI11 zlib openblas mpich; do
    echo "$name $(pkg-config --modversion "$name")"
  done
}

# run_conda_tests BUILD_DIR JOBS. The scheduler's main tests, and all with `mpi` in their name.
run_conda_tests() {
  local on_ranks
  mapfile -t on_ranks < <(meson introspect "$1" --tests | python3 -c '
import json, sys
print(*(test["name"] for test in json.load(sys.stdin) if "mpi" in test["name"].split("-")), sep="\n")')
  meson test -C "$1" --no-rebuild --print-errorlogs --num-processes "$2" --timeout-multiplier 3 \
    vm-{order,sequential,errors,bounds,lifetimes,releases,access,waits,stopping,device,conformance} \
    "${on_ranks[@]}"
}
