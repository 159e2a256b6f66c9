# For the tools' tests too. Open MPI is not built for sanitizers.
test_ranks = (build_mpi and get_option('b_sanitize') == 'none'
  and find_program('mpirun', required: false).found())
mpirun = meson.project_source_root() / 'tests/support/mpirun'

example_deps = [light_dep, build_tensor ? tensor_dep : eagervm_dep]
test('hello', executable('hello', 'hello.cc', dependencies: example_deps))
test('simulation-example', executable('simulation', 'simulation.cc', dependencies: example_deps))
if openblas_dep.found()
  test('cholesky',
    executable('cholesky-example', 'cholesky/main.cc', dependencies: [example_deps, openblas_dep]))
endif
if build_tensor
  test('tensors', executable('tensors', 'tensors.cc', dependencies: example_deps))
  test('program-example', executable('program', 'program.cc', dependencies: example_deps))
  test('profile-example', executable('profile', 'profile.cc', dependencies: example_deps),
    args: ['/dev/null', '/dev/null'])
  tensor_parallel_exe = executable('tensor_parallel', 'tensor_parallel.cc',
    cpp_args: build_mpi ? '-DEXAMPLE_MPI' : [],
    dependencies: [example_deps, build_mpi ? mpi_dep : []])
  test('tensor-parallel', tensor_parallel_exe)
  if test_ranks
    test('tensor-parallel-mpi', find_program(mpirun), args: ['3', tensor_parallel_exe], timeout: 120)
  endif
endif

if build_cuda
  cuda_example_exe = executable('cuda', 'cuda.cc', dependencies: [light_dep, cuda_dep])
  test('gpu-cuda-example', cuda_example_exe, suite: 'gpu')
endif

if build_tensor and build_tools
  subdir('training')
endif
