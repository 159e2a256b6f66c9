project('eagervm', 'cpp',
  version: '0.1.0',
  meson_version: '>= 0.61.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'optimization=2', 'b_ndebug=if-release',
                    'warning_level=2'])

cpp = meson.get_compiler('cpp')

optimized = get_option('optimization') not in ['0', 'g']

if cpp.get_id() == 'gcc'
  # It reports the unused half of absl::InlinedVector's union.
  add_project_arguments('-Wno-maybe-uninitialized', language: 'cpp')
  # It would merge like functions of two such vectors, and then report the bounds of the wrong one.
  add_project_arguments(optimized ? '-fno-ipa-icf' : [], language: 'cpp')
  if optimized and get_option('unity') == 'on' and not get_option('torch')
    # A whole target in one file would spend a tenth of its time collecting garbage. This is in KiB.
    add_project_arguments('--param=ggc-min-heapsize=1048576', language: 'cpp')
  endif
endif

# The first three let the kernels' loops vectorise, and change no result. The last has a + b * c round
# twice on every processor. All sources get them, so that they can share one precompiled header.
add_project_arguments(cpp.get_supported_arguments(
  '-fopenmp-simd', '-fno-math-errno', '-fno-trapping-math', '-ffp-contract=off'), language: 'cpp')

public_absl = ['absl_status', 'absl_statusor', 'absl_span', 'absl_any_invocable', 'absl_function_ref']
absl_deps = []
foreach name : public_absl + ['absl_inlined_vector', 'absl_flat_hash_map', 'absl_cord']
  absl_deps += dependency(name, version: '>= 20220623', include_type: 'system')
endforeach
fmt_dep = dependency('fmt', include_type: 'system')
spdlog_dep = dependency('spdlog', include_type: 'system')
zlib_dep = dependency('zlib', include_type: 'system')
rapidjson_dep = dependency('RapidJSON', include_type: 'system')  # Headers only.
threads_dep = dependency('threads')

tensor = get_option('tensor')
openblas_dep = dependency('openblas', required: tensor, include_type: 'system')
build_tensor = openblas_dep.found() and cpp.has_header('dlpack/dlpack.h', required: tensor)

# A project that has this one as a subproject gets only the libraries, unless it asks for more.
tools = get_option('tools').disable_auto_if(meson.is_subproject())
build_tests = get_option('tests').disable_auto_if(meson.is_subproject()).allowed()
cli11_dep = dependency('CLI11', required: tools, include_type: 'system')
simdjson_dep = dependency('simdjson', required: tools, include_type: 'system')
build_tools = cli11_dep.found() and simdjson_dep.found()

# The C interface. Meson would look for it only in a project that has a C compiler.
libmpi_dep = dependency('mpi-c', 'ompi-c', 'mpich', required: get_option('mpi'), include_type: 'system')
build_mpi = build_tensor and libmpi_dep.found()

cuda = get_option('cuda')
toolkit_dep = dependency('cuda', version: '>= 12', modules: ['cudart'], required: cuda,
  include_type: 'system')
build_cuda = toolkit_dep.found()
if build_cuda
  cudart_dep = toolkit_dep
  # A partial_dependency would still link libcudart, so this looks where Meson does.
  toolkit_dir = run_command('sh', '-c',
    'echo "${CUDA_PATH:-${CUDA_HOME:-${CUDA_ROOT:-/usr/local/cuda}}}"', check: true).stdout().strip()
  cuda_headers_dep = declare_dependency(compile_args: '-isystem' + toolkit_dir / 'include')
  cublas_dep = dependency('cuda', modules: ['cudart', 'cublas'], required: cuda,
    include_type: 'system')
  dl_dep = cpp.find_library('dl')  # For NVTX.
endif
nccl = get_option('nccl').require(build_cuda and build_tensor,
  error_message: 'it needs the CUDA back end and the tensor library')
libnccl_dep = dependency('cuda', modules: ['cudart', 'nccl'], required: nccl, include_type: 'system')
build_nccl = libnccl_dep.found()
# nvcc cannot build for a sanitizer, so those builds have kernels on the simulated runtime only.
build_cuda_kernels = (build_cuda and cublas_dep.found() and get_option('b_sanitize') == 'none'
  and add_languages('cuda', native: false, required: cuda))
if build_cuda_kernels
  # Device code calls constexpr functions of the standard library, and rounds a + b * c twice, as
  # the CPU's kernels do.
  nvcc_args = ['-std=c++20', '--expt-relaxed-constexpr', '--fmad=false']
  if get_option('werror')
    nvcc_args += '--Werror=all-warnings'
  endif
  # nvcc compiles once for each PTX. So one PTX, for the oldest architecture, is assembled for all of
  # them, and kept for later GPUs.
  ptx = 'compute_' + get_option('gpu_architectures')[0]
  nvcc_args += ['-arch=' + ptx, '-code=' + ptx + ',sm_' + ',sm_'.join(get_option('gpu_architectures'))]
endif

libtorch = get_option('libtorch')
libtorch_libs = [cpp.find_library('torch_cpu', required: libtorch, has_headers: 'ATen/Tensor.h'),
                 cpp.find_library('c10', required: libtorch)]
libtorch_dep = dependency('', required: false)
if libtorch_libs[0].found() and libtorch_libs[1].found()
  libtorch_dep = declare_dependency(dependencies: libtorch_libs)
endif

public_include = include_directories('include')
private_include = include_directories('src')

subdir('src')
if build_tools
  subdir('bench')
endif
if build_tests
  # The Python that runs Meson starts faster than a wrapper on the PATH, such as pyenv's.
  python3 = import('python').find_installation(required: false)
  if not python3.found()  # An old Meson wants distutils there.
    python3 = find_program('python3', required: get_option('tests'))
  endif

  # For tests that would otherwise spend half their time in page faults.
  huge_pages = {'GLIBC_TUNABLES': 'glibc.malloc.hugetlb=1'}

  subdir('docs/examples')
  subdir('tests')
endif

# Installation. The libraries and tools install themselves.
install_subdir('include/eagervm', install_dir: get_option('includedir'))

import('pkgconfig').generate(eagervm_lib,
  description: 'Runs the operations of an eager framework asynchronously',
  requires: public_absl,
  libraries: threads_dep)

if build_tensor
  import('pkgconfig').generate(tensor_lib,
    description: 'Tensors, operators and stream-ordered memory on eagervm',
    requires: ['eagervm', 'absl_inlined_vector'])
endif

if build_mpi
  import('pkgconfig').generate(mpi_lib,
    description: 'Collectives between processes for eagervm',
    requires: ['eagervm-tensor', libmpi_dep])
endif

if build_cuda
  import('pkgconfig').generate(cuda_lib,
    description: 'Streams and events on NVIDIA GPUs for eagervm',
    requires: 'eagervm',
    libraries: cudart_dep)
endif

install_cuda_tensor = build_cuda_kernels and build_tensor
if install_cuda_tensor
  import('pkgconfig').generate(cuda_tensor_lib,
    description: 'Tensors on NVIDIA GPUs for eagervm',
    requires: ['eagervm-cuda', 'eagervm-tensor'])
endif

if build_nccl
  import('pkgconfig').generate(nccl_lib,
    description: 'Collectives between NVIDIA GPUs for eagervm',
    requires: ['eagervm-cuda', 'eagervm-tensor'],
    libraries: libnccl_dep)
endif

cmake_data = configuration_data({
  'cuda_major': build_cuda ? cudart_dep.version().split('.')[0] : '',
  'cuda_library': build_cuda ? import('fs').name(cuda_lib.full_path()) : '',
  'cuda_tensor_library': install_cuda_tensor ? import('fs').name(cuda_tensor_lib.full_path()) : '',
  'mpi_library': build_mpi ? import('fs').name(mpi_lib.full_path()) : '',
  'nccl_library': build_nccl ? import('fs').name(nccl_lib.full_path()) : '',
  'tensor_library': build_tensor ? import('fs').name(tensor_lib.full_path()) : '',
  'library': import('fs').name(eagervm_lib.full_path()),
  'kind': get_option('default_library') == 'static' ? 'STATIC' : 'SHARED',
  'libdir': get_option('libdir'),
  'includedir': get_option('includedir'),
  'version': meson.project_version(),
  'to_prefix': run_command('realpath', '--canonicalize-missing', '--no-symlinks',
    '--relative-to', get_option('prefix') / get_option('libdir') / 'cmake/eagervm',
    get_option('prefix'), check: true).stdout().strip(),
})
foreach name : ['eagervmConfig.cmake', 'eagervmConfigVersion.cmake']
  configure_file(input: 'src/cmake' / name + '.in', output: name, configuration: cmake_data,
    format: 'cmake@', install_dir: get_option('libdir') / 'cmake/eagervm')
endforeach
