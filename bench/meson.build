subdir('families')

bench_args = []
bench_deps = [eagervm_dep, fmt_dep, analysis_dep]
bench_tensor_sources = []
bench_gpu_sources = files('cuda/gpu.cc', 'cuda/launch.cc', 'cuda/throughput.cc')
if build_tensor
  bench_args += '-DEAGERVM_BENCH_TENSOR'
  bench_deps += training_core_dep
  bench_tensor_sources += files('tensor/kernel_log.cc', 'tensor/small_add.cc',
    'tensor/trace_memory.cc', 'tensor/training_step.cc')
  bench_gpu_sources += files('cuda/tensor.cc')
  if libtorch_dep.found()
    bench_args += '-DEAGERVM_BENCH_LIBTORCH'
    bench_deps += libtorch_dep
    bench_tensor_sources += files('tensor/torch_add.cc')
  endif
endif

# The workloads and the ways to time them, which need no scheduler, so that the peers share them.
# These sources are not given eagervm's headers, which would make every peer need its library.
bench_base_deps = [absl_deps, fmt_dep, threads_dep]
bench_base_lib = static_library('eagervm-bench-base',
  'cores.cc', 'measurement.cc', 'metg.cc', 'patterns.cc', 'workload.cc',
  dependencies: [pch_dep, bench_base_deps])
bench_base_dep = declare_dependency(
  link_with: bench_base_lib,
  include_directories: include_directories('.'),
  dependencies: bench_base_deps)

# Libraries, so that tests can call all but the command line, and put a simulated GPU beneath.
bench_core_dep = declare_dependency(
  link_with: static_library('eagervm-bench-core',
    'benchmark.cc',
    'command.cc',
    'families.cc',
    'growth.cc',
    'profiling.cc',
    'rig.cc',
    bench_family_sources,
    bench_tensor_sources,
    cpp_args: [bench_family_macro, bench_args],
    link_with: bench_base_lib,
    dependencies: [pch_dep, bench_deps]),
  dependencies: [eagervm_dep, bench_base_dep])

if build_cuda
  bench_gpu_lib = static_library('eagervm-bench-gpu', bench_gpu_sources,
    cpp_args: bench_args,
    dependencies: [pch_dep, bench_deps, cuda_headers_dep])
endif

bench_mpi_dep = declare_dependency(
  link_with: static_library('eagervm-bench-mpi', build_mpi ? 'mpi/all_reduce.cc' : 'mpi/no_mpi.cc',
    dependencies: [pch_dep, build_mpi ? mpi_dep : eagervm_dep]))

bench_cpu_dep = declare_dependency(
  link_with: static_library('eagervm-bench-no-gpu', 'cuda/no_gpu.cc', dependencies: [pch_dep, eagervm_dep]),
  dependencies: [bench_core_dep, build_tensor ? training_cpu_dep : []])
bench_dep = bench_cpu_dep
if build_cuda_kernels
  bench_dep = declare_dependency(
    link_with: [bench_gpu_lib, static_library('eagervm-bench-kernels', 'cuda/kernels.cu',
      cuda_args: nvcc_args)],
    dependencies: [bench_core_dep, build_tensor ? training_dep : [], cuda_dep])
endif

bench_exe = executable('eagervm-bench', 'main.cc',
  cpp_args: ['-DEAGERVM_BENCH_VERSION="@0@"'.format(meson.project_version()), bench_args],
  include_directories: private_include,
  dependencies: [medium_dep, bench_dep, bench_mpi_dep, cli11_dep],
  link_language: 'cpp',
  install: true)

# For count_instructions. A sanitized program does not run under valgrind.
build_count = (get_option('b_sanitize') == 'none'
  and dependency('valgrind', method: 'pkg-config', required: false).found())
if build_count
  count_exe = executable('eagervm-count', 'count/main.cc', 'rig.cc',
    dependencies: [pch_dep, eagervm_dep, bench_base_dep])
endif

subdir('peers')
