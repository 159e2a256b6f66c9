party_dep = declare_dependency(
  link_with: static_library('party', 'check.cc', 'memory_network.cc', 'model.cc', 'party.cc',
    dependencies: [test_dep, tensor_dep]),
  dependencies: [rig_dep, tensor_dep])

# See world.h.
comm_suite_dep = declare_dependency(
  link_whole: static_library('comm-suite',
    'order_suite.cc', 'random_faults_suite.cc', 'peers_suite.cc', 'values_suite.cc', global_suite_sources,
    dependencies: [test_dep, tensor_dep]),
  dependencies: party_dep)

comm_test = executable('comm_test',
  'call_test.cc', 'lane_test.cc', 'local_world.cc', 'stall_test.cc', global_test_sources,
  dependencies: comm_suite_dep)

foreach tag : ['calls', 'lane', 'stalls', 'plans', 'fillers']
  test('comm-' + tag, comm_test, args: ['--warn', 'NoAssertions', '[' + tag + ']'], timeout: 300)
endforeach

# A world has a digit for each rank: its number of devices. Groups of one to four are made in each.
foreach devices, tags : {'4': '[collectives],[global]', '212': '[collectives],[global],[peers]',
                         '1111': '[random-faults]'}
  test('comm-threads-' + devices, comm_test, args: ['--warn', 'NoAssertions', tags],
    env: {'EAGERVM_TEST_DEVICES': devices}, timeout: 300)
endforeach
