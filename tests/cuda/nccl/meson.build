# The real transport's objects on a simulated NCCL.
sim_nccl_dep = declare_dependency(
  link_with: static_library('nccl-sim', 'sim/calls.cc', 'sim/comms.cc', 'sim/kernels.cc',
    objects: nccl_lib.extract_all_objects(recursive: false),
    dependencies: [test_dep, sim_dep, tensor_dep]),
  dependencies: sim_tensor_dep)

sim_nccl_test = executable('sim_nccl_test',
  'context_test.cc', 'failure_test.cc', 'opening_test.cc', 'program_test.cc',
  'sim/rules_test.cc', 'sim_world.cc', 'traffic_test.cc',
  dependencies: [comm_suite_dep, sim_nccl_dep, sim_device_dep])
foreach tag : ['rules', 'opening', 'failures', 'contexts', 'programs', 'traffic']
  test('sim-nccl-' + tag, sim_nccl_test, args: [strict, '[' + tag + ']'],
    suite: 'cuda-sim', timeout: 300)
endforeach

# See sim_world.cc. A world has a digit for each rank: its number of devices.
one_rank_tags = '[collectives],[global]'
worlds = [['nccl', '212'], ['mixed', '31']]
if get_option('b_sanitize') == 'none'  # Each takes minutes there, and those two reach the same code.
  worlds += [['nccl', '4'], ['host', '21']]
endif
foreach world : worlds
  test('sim-comm-' + '-'.join(world), sim_nccl_test,
    args: [strict, one_rank_tags + (world[1] == '4' ? '' : ',[peers]')],
    env: {'EAGERVM_TEST_WORLD': world[0], 'EAGERVM_TEST_DEVICES': world[1]},
    suite: 'cuda-sim', timeout: 600)
endforeach

test('sim-nccl-random-faults', sim_nccl_test, args: [strict, '[random-faults]'],
  env: {'EAGERVM_TEST_DEVICES': '1111'}, suite: 'cuda-sim', timeout: 300)

sim_nccl_stuck_test = executable('sim_nccl_stuck_test', 'stuck_test.cc',
  dependencies: [party_dep, sim_nccl_dep])
foreach tag : ['kernel', 'launch', 'adopted']
  test('sim-nccl-stuck-' + tag, sim_nccl_stuck_test, args: '[' + tag + ']', suite: 'cuda-sim',
    timeout: 120)
endforeach

if build_cuda_kernels
  gpu_nccl_test = executable('gpu_nccl_test', 'gpu_world.cc', 'traffic_test.cc',
    dependencies: [comm_suite_dep, nccl_dep, gpu_tensor_dep, gpu_main_dep],
    link_language: 'cpp')
  gpu_tests += gpu_nccl_test
  test('gpu-nccl', gpu_nccl_test, args: '~[peers]', suite: 'gpu', timeout: 900)
endif
