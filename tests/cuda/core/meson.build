# Streams and events, without tensors.
stream_cases += files('nvtx_test.cc', 'sticky_test.cc', 'stream_test.cc', 'timing_test.cc')
sim_only_cases += files('calls_test.cc')

test('sim-main-returns-with-work-queued',
  executable('sim_exit_test', 'exit_test.cc', dependencies: [light_dep, sim_dep]),
  suite: 'cuda-sim', timeout: 60)
