# Also used by the tests of the replay tool.
trace_test_dep = declare_dependency(
  link_with: static_library('trace-test-files', 'files.cc', dependencies: [test_dep, trace_dep]),
  compile_args: '-DEAGERVM_SOURCE_ROOT="@0@"'.format(meson.project_source_root()),
  dependencies: [test_dep, trace_dep])

test('trace',
  executable('trace_test',
    'damage_test.cc',
    'dependencies_test.cc',
    'import_extras_test.cc',
    'import_test.cc',
    'input_test.cc',
    'invariants.cc',
    'native_test.cc',
    'profile_test.cc',
    dependencies: [trace_test_dep, analysis_dep]),
  suite: 'one-thread', timeout: 300)

# fuzz/run links this with libFuzzer. It is compiled here too, so that it cannot fall behind.
static_library('trace-fuzz-target', 'fuzz/target.cc', dependencies: trace_test_dep)
