traced_program = executable('traced_program', 'traced_program.cc',
  dependencies: [test_dep, eagervm_dep])

tools_test_parts += declare_dependency(
  sources: [files('environment_test.cc', 'output_test.cc', 'recording.cc', 'recording_test.cc'),
            build_tensor ? files('tensor_test.cc') : []],
  compile_args: '-DEAGERVM_TRACED_PROGRAM="@0@"'.format(traced_program.full_path()),
  dependencies: [rig_dep, build_tensor ? party_dep : []])

foreach tag : ['recording', 'output', 'environment'] + (build_tensor ? ['tensors'] : [])
  tools_test_runs += {
    'profiler-' + tag: {'args': [strict, '[' + tag + ']'], 'depends': traced_program, 'timeout': 120}}
endforeach
