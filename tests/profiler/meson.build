traced_program = executable('traced_program', 'traced_program.cc',
  dependencies: [test_dep, eagervm_dep])

profiler_test = executable('profiler_test',
  'environment_test.cc', 'output_test.cc', 'recording.cc', 'recording_test.cc',
  build_tensor ? 'tensor_test.cc' : [],
  cpp_args: '-DEAGERVM_TRACED_PROGRAM="@0@"'.format(traced_program.full_path()),
  dependencies: [rig_dep, tool_test_dep, analysis_dep, build_tensor ? party_dep : []])

foreach tag : ['recording', 'output', 'environment'] + (build_tensor ? ['tensors'] : [])
  test('profiler-' + tag, profiler_test, args: ['--warn', 'NoAssertions', '[' + tag + ']'],
    depends: traced_program, timeout: 120)
endforeach
