replay_module = []
replay_module_args = []
if build_tensor
  replay_module = shared_module('eagervm-replay-operators', 'kernel_module.cc',
    include_directories: private_include,
    dependencies: [pch_dep, tensor_dep],
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_rpath: '$ORIGIN')
  replay_module_args = [
    '-DEAGERVM_REPLAY_MODULE="@0@"'.format(import('fs').name(replay_module.full_path())),
    '-DEAGERVM_BIN_TO_LIB="@0@"'.format(run_command('realpath', '--canonicalize-missing',
      '--no-symlinks', '--relative-to', get_option('prefix') / get_option('bindir'),
      get_option('prefix') / get_option('libdir'), check: true).stdout().strip())]
endif

# Libraries, so that tests can call all but the command line, and put a simulated GPU beneath.
replay_core_deps = [eagervm_dep, analysis_dep, cpp.find_library('dl', required: false)]
replay_core_dep = declare_dependency(
  link_with: static_library('eagervm-replay-core',
    'analyze_command.cc', 'check_command.cc', 'convert_command.cc', 'run_command.cc',
    'report_command.cc', 'timeline_command.cc', 'whatif_command.cc',
    'diagnosis.cc', 'diagnosis_output.cc', 'graph_simulation.cc', 'html_report.cc',
    'checksum.cc', 'console.cc', 'kernels.cc', 'load.cc', 'pause.cc', 'replay.cc',
    'simulation.cc', 'submissions.cc', 'summary.cc', 'svg.cc', 'why.cc',
    cpp_args: replay_module_args,
    dependencies: [pch_dep, replay_core_deps]),
  dependencies: replay_core_deps)

if build_cuda
  replay_gpu_lib = static_library('eagervm-replay-gpu', 'gpu.cc',
    include_directories: private_include,
    dependencies: [pch_dep, eagervm_dep, cuda_headers_dep])
endif

if build_cuda_kernels
  replay_dep = declare_dependency(
    link_with: [replay_gpu_lib, static_library('eagervm-replay-kernels', 'gpu_kernel.cu',
      cuda_args: nvcc_args, include_directories: private_include)],
    dependencies: [replay_core_dep, cuda_dep])
else
  replay_dep = declare_dependency(
    link_with: static_library('eagervm-replay-no-gpu', 'no_gpu.cc',
      include_directories: private_include, dependencies: [eagervm_dep, fmt_dep]),
    dependencies: replay_core_dep)
endif

replay_exe = executable('eagervm-replay', 'main.cc',
  cpp_args: '-DEAGERVM_REPLAY_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [medium_dep, replay_dep, cli11_dep],
  link_language: 'cpp',
  install: true)
