#!/usr/bin/env bash
# Builds and runs programs against an installed eagervm, through pkg-config and through CMake.
# To be sourced.

# run_example PROGRAM. One that needs a GPU exits with 77 where there is none.
run_example() {
  "${launcher[@]}" "$1" || (($? == 77))
}

# use_library SOURCE PKG_CONFIG_NAME CMAKE_TARGET [CMAKE_COMPONENT]
use_library() {
  local flags text dir=$scratch/consumer # All use one folder, so that CMake examines the compiler once.
  mkdir -p "$dir"
  text=$(pkg-config --cflags "$2")
  read -ra flags <<<"$text"
  "${cxx[@]}" -std=c++20 -c "$1" "${flags[@]}" -o "$dir/example.o"
  text=$(pkg-config --libs "$2")
  read -ra flags <<<"$text ${LDFLAGS:-}"
  "${cxx[@]}" "$dir/example.o" "${flags[@]}" -o "$dir/example"
  run_example "$dir/example"

  # CMake links that object, and preprocesses the source to see the target's headers and standard.
  printf '#if __cplusplus < 202002L\n#error\n#endif\n#include "%s"\n' "$1" >"$dir/headers.cc"
  cat >"$dir/CMakeLists.txt" <<END
cmake_minimum_required(VERSION 3.16)
project(example CXX)
find_package(eagervm 0.1 REQUIRED ${4:-})
if(TARGET CUDA::cudart AND "${4:-}" STREQUAL "")
  message(FATAL_ERROR "CUDA was looked for, though no component needs it")
endif()
if(TARGET MPI::MPI_CXX AND NOT "${4:-}" STREQUAL "mpi")
  message(FATAL_ERROR "MPI was looked for, though no component needs it")
endif()
add_library(headers OBJECT headers.cc)
target_compile_options(headers PRIVATE -E)
target_link_libraries(headers $3)
add_executable(example example.o)
set_target_properties(example PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(example $3)
END
  CXX=${cxx[-1]} cmake -S "$dir" -B "$dir/cmake" -GNinja "-DCMAKE_PREFIX_PATH=$prefix" >/dev/null
  cmake --build "$dir/cmake"
  run_example "$dir/cmake/example"
}

# use_installation SOURCE_DIR BUILD_DIR SCRATCH_DIR CXX...
# Installs below SCRATCH_DIR, so away from the configured prefix, and uses every library that is
# there. Sets `prefix` and `libdir`.
use_installation() {
  local source_dir=$1 scratch=$3 cxx=("${@:4}") launcher=() pc_file
  meson install -C "$2" --no-rebuild --quiet --destdir "$scratch/root"
  pc_file=$(find "$scratch/root" -name eagervm.pc)
  libdir=$(dirname "$(dirname "$pc_file")")
  prefix=$scratch/root$(sed -n 's/^prefix=//p' "$pc_file")
  sed -i "s|^prefix=.*|prefix=$prefix|" "$libdir"/pkgconfig/*.pc
  export LD_LIBRARY_PATH=$libdir${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export PKG_CONFIG_PATH=$libdir/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}

  use_library "$source_dir/docs/examples/hello.cc" eagervm eagervm::eagervm
  if [[ -f $libdir/pkgconfig/eagervm-tensor.pc ]]; then
    use_library "$source_dir/docs/examples/tensors.cc" eagervm-tensor eagervm::tensor
  fi
  if [[ -f $libdir/pkgconfig/eagervm-cuda.pc ]]; then
    use_library "$source_dir/docs/examples/cuda.cc" eagervm-cuda eagervm::cuda cuda
  fi
  if [[ -f $libdir/pkgconfig/eagervm-cuda-tensor.pc ]]; then
    use_library "$source_dir/tests/install/cuda_tensor.cc" eagervm-cuda-tensor \
      eagervm::cuda_tensor cuda_tensor
  fi
  if [[ -f $libdir/pkgconfig/eagervm-mpi.pc ]]; then
    launcher=("$source_dir/tests/support/mpirun" 2)
    command -v mpirun >/dev/null || launcher=(echo "There is no mpirun to start")
    use_library "$source_dir/tests/install/mpi.cc" eagervm-mpi eagervm::mpi mpi
  fi
}
