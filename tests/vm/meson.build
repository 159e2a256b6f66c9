# For any test of the scheduler or of a back end. The watchdog registers itself, so it is linked whole.
# It comes first for a unity build: see support/listener.h.
rig_dep = declare_dependency(
  link_whole: static_library('test-rig',
    '../support/watchdog.cc', '../support/late_backend.cc', '../support/rig.cc',
    dependencies: [test_dep, eagervm_dep]),
  dependencies: [test_dep, eagervm_dep])

# See random_player.h. It needs no test framework.
random_player_lib = static_library('random-player', 'random_player.cc', 'random_program.cc',
  include_directories: include_directories('..'),
  dependencies: [medium_dep, eagervm_dep, fmt_dep])

# What each kind of stream is put through. See support/stream_conformance.h and random_runner.h.
stream_suite_dep = declare_dependency(
  link_whole: static_library('stream-suite', '../support/stream_conformance.cc', 'random_runner.cc',
    dependencies: [test_dep, eagervm_dep]),
  link_with: random_player_lib,
  dependencies: rig_dep)

vm_test = executable('vm_test',
  'access_test.cc', 'batch_test.cc', 'bounds_test.cc', 'device_test.cc', 'error_test.cc',
  'fairness_test.cc', 'helping_test.cc', 'lifetime_test.cc', 'long_running_test.cc',
  'look_ahead_test.cc', 'on_caller_test.cc', 'order_test.cc', 'pool_test.cc', 'random_test.cc',
  'recovery_test.cc', 'release_test.cc', 'schedule_random_test.cc', 'schedule_test.cc',
  'stopping_test.cc', 'wake_test.cc', 'watchdog_test.cc',
  dependencies: [stream_suite_dep, spdlog_dep])

foreach tag : ['order', 'sequential', 'errors', 'bounds', 'threads', 'lifetimes', 'releases',
               'access', 'waits', 'stopping', 'device', 'conformance', 'random', 'look-ahead',
               'helping', 'pools', 'on-caller', 'schedules', 'wake', 'watchdog']
  test('vm-' + tag, vm_test, args: [strict, '[' + tag + ']'], timeout: 300)
endforeach

test('vm-steering', executable('vm_steering_test', 'steering_test.cc', dependencies: rig_dep),
  args: [strict, '[steering]'], timeout: 120)

process_test = executable('vm_process_test', 'process_test.cc',
  include_directories: include_directories('..'),
  dependencies: [light_dep, eagervm_dep])

foreach name : ['main-returns-with-work-queued', 'exit-with-work-queued', 'exit-from-a-step',
                'fork-under-load-refuses-the-parents-vm', 'fork-under-load-allows-a-new-vm',
                'a-million-behind-a-stalled-step-add-under-4-mib',
                'a-million-on-a-stalled-pool-add-under-4-mib',
                'an-idle-or-waiting-pool-uses-under-1-percent-of-a-core',
                'an-idle-or-waiting-vm-uses-under-1-percent-of-a-core']
  test('vm-' + name, process_test, args: name, timeout: 120)
endforeach
