catch2_dep = dependency('catch2', 'Catch2', required: get_option('tests'), include_type: 'system')
if not catch2_dep.found()
  subdir_done()
endif

# Both major versions ship a prebuilt main, under different names, and both may be installed.
if catch2_dep.version().version_compare('>= 3')
  catch2_main = dependency('catch2-with-main', include_type: 'system')
else
  catch2_main = cpp.find_library('Catch2WithMain')
endif
# Test cases are slow to optimise, and spend their time in the library. The compiler also saves time
# if their checks' temporaries share no stack slots, and if std::move is not a function to compile.
quick_args = optimized and cpp.get_id() == 'gcc' ? ['-fstack-reuse=none', '-ffold-simple-inlines'] : []
test_dep = declare_dependency(
  compile_args: ['-O0', cpp.get_supported_arguments(quick_args)],
  include_directories: [include_directories('.'), private_include],
  dependencies: [catch2_dep, catch2_main, eagervm_dep, fmt_dep])
if use_pch  # See src/pch.
  test_pch_lib = static_library('pch', pch_source, cpp_pch: 'pch/precompiled_tests.h',
    dependencies: [test_dep, pch_deps])
  test_dep = declare_dependency(
    sources: custom_target(output: 'pch_ready.h', command: ['touch', '@OUTPUT@'], depends: test_pch_lib),
    compile_args: [pch_args, '-include', 'precompiled_tests.h'],
    include_directories: [test_pch_lib.private_dir_include(), 'pch'],
    dependencies: [test_dep, pch_deps])
endif

# Each program compiles its own copy of the libraries' inline code, so several folders share one.
# A folder adds its sources to the program's `parts`, and its Meson tests to the program's `runs`.
tensor_test_parts = []
tensor_test_runs = {}
tools_test_parts = []
tools_test_runs = {}
strict = ['--warn', 'NoAssertions']
long_cases = {'EAGERVM_TEST_LONG': '1'}  # See support/watchdog.cc.

subdir('vm')
if build_tensor
  subdir('tensor')
  subdir('global')
  subdir('comm')
  subdir('program')
endif
if build_cuda
  subdir('cuda')
endif
if build_tools
  source_root_arg = '-DEAGERVM_SOURCE_ROOT="@0@"'.format(meson.project_source_root())
  tool_test_dep = declare_dependency(
    link_with: static_library('test-tool', 'support/tool.cc', 'trace/files.cc',
      cpp_args: source_root_arg, dependencies: [test_dep, trace_dep]),
    compile_args: source_root_arg,
    dependencies: [test_dep, trace_dep])
  subdir('profiler')  # First, since the next two use the trace model's names without their prefix.
  subdir('trace')
  subdir('replay')
  subdir('bench')
endif
subdir('simulation')
if build_mpi
  subdir('comm/mpi')
endif

foreach program, given : {'tensor_test': [tensor_test_parts, tensor_test_runs],
                          'tools_test': [tools_test_parts, tools_test_runs]}
  if given[0].length() != 0
    exe = executable(program, dependencies: given[0], link_language: 'cpp')
    foreach name, run : given[1]
      test(name, exe, kwargs: {'timeout': 300} + run)
    endforeach
  endif
endforeach

# These do not run the library, so a sanitizer would add nothing.
if get_option('b_sanitize') == 'none'
  subdir('structure')
  subdir('models')
  subdir('faults')
endif

# A sanitized library cannot be linked into an ordinary program.
if build_tools and get_option('b_sanitize') == 'none'
  test('install', find_program('install/run'),
    args: [meson.project_source_root(), meson.project_build_root(), cpp.cmd_array()],
    depends: [eagervm_lib, replay_exe, replay_module, bench_exe, build_cuda ? cuda_lib : []],
    timeout: 300)
endif
