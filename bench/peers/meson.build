# Programs for each scheduler that is found, built only when named. `compare` builds and runs them.
peer_harness_lib = static_library('eagervm-peer-harness', 'harness.cc',
  implicit_include_directories: false,  # Or the script here would hide <compare>.
  dependencies: bench_base_dep,
  build_by_default: false)
placement_lib = static_library('eagervm-peer-placement', 'placement/graphs.cc', 'placement/harness.cc',
  implicit_include_directories: false,
  dependencies: bench_base_dep,
  build_by_default: false)
peer_harness_dep = declare_dependency(
  link_with: [peer_harness_lib, placement_lib],
  compile_args: '-DNDEBUG',
  dependencies: bench_base_dep)

peers_prefix = get_option('peers_prefix')
peer_includes = peers_prefix == '' ? [] : ['-isystem' + peers_prefix / 'include']
peer_libraries = peers_prefix == '' ? [] : [
  '-L' + peers_prefix / 'lib', '-Wl,-rpath,' + peers_prefix / 'lib']

# Succeeds if a condition of the preprocessor holds. Meson's own checks would remember that a peer
# was missing after it has been installed.
peer_probe = ['sh', '-c', 'printf "$0\\n#error\\n#endif\\n" | "$@" -E -x c++ - >/dev/null']

peer_deps = {'eagervm': eagervm_dep}
if run_command(peer_probe, '#if !__has_include(<taskflow/core/async_task.hpp>)', cpp.cmd_array(),
    peer_includes, check: false).returncode() == 0
  peer_deps += {'taskflow': declare_dependency(
    compile_args: [peer_includes, '-DTF_ENABLE_TASK_POOL'])}
endif
if run_command(peer_probe, '#include <tbb/version.h>\n#if TBB_INTERFACE_VERSION < 12170',
    cpp.cmd_array(), peer_includes, check: false).returncode() == 0
  peer_deps += {'tbb': declare_dependency(
    compile_args: peer_includes,
    link_args: [peer_libraries, '-ltbb'])}
endif
starpu_dep = dependency('starpu-1.4', 'starpu-1.3', method: 'pkg-config', required: false,
  include_type: 'system')
if starpu_dep.found()
  peer_deps += {'starpu': starpu_dep}
endif

# Each program's name after `peer-`, with its source and what that needs.
peer_programs = {}
foreach name, dep : peer_deps
  peer_programs += {name: [name + '.cc', dep]}
  if name != 'starpu'
    peer_programs += {'placement-' + name: ['placement' / name + '.cc', dep]}
  endif
endforeach
openmp_sources = {'': ['openmp.cc', []], 'placement-': ['placement/openmp.cc', []]}
if openblas_dep.found()
  peer_programs += {'cholesky-eagervm': ['cholesky/eagervm.cc', [eagervm_dep, openblas_dep]]}
  openmp_sources += {'cholesky-': ['cholesky/openmp.cc',
    run_command('pkg-config', '--cflags', '--libs', 'openblas', check: true).stdout().split()]}
endif

foreach name, parts : peer_programs
  executable('peer-' + name, parts[0],
    implicit_include_directories: false,
    dependencies: [peer_harness_dep, parts[1]],
    build_by_default: false)
endforeach

# Each OpenMP runtime needs its own compiler, which need not be the project's.
foreach runtime, command : {'libgomp': 'g++', 'libomp': 'clang++'}
  compiler = find_program(command, required: false)
  if compiler.found() and run_command(peer_probe, '#if !__has_include(<omp.h>)', compiler,
      '-fopenmp', check: false).returncode() == 0
    foreach prefix, parts : openmp_sources
      name = 'peer-' + prefix + runtime
      custom_target(name,
        input: parts[0],
        output: name,
        depfile: name + '.d',
        command: [compiler, '-std=c++20', '-O2', '-DNDEBUG', '-fopenmp', '-pthread',
          '-I' + meson.current_source_dir() / '..', '-MD', '-MF', '@DEPFILE@', '@INPUT@',
          peer_harness_lib, placement_lib, bench_base_lib, '-lfmt', parts[1], '-o', '@OUTPUT@'],
        build_by_default: false)
    endforeach
  endif
endforeach
