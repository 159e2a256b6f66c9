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

tensor_test_parts += declare_dependency(
  sources: files('call_test.cc', 'lane_test.cc', 'local_world.cc', 'stall_test.cc'),
  dependencies: comm_suite_dep)

foreach tag : ['calls', 'lane', 'stalls']
  tensor_test_runs += {'comm-' + tag: {'args': [strict, '[' + tag + ']']}}
endforeach

# A world has a digit for each rank: its number of devices. Groups of one to four are made in each.
foreach devices, tags : {'4': '[collectives],[global]', '212': '[collectives],[global],[peers]',
                         '1111': '[random-faults]'}
  tensor_test_runs += {
    'comm-threads-' + devices: {'args': [strict, tags], 'env': {'EAGERVM_TEST_DEVICES': devices}}}
endforeach
