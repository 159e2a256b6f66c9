vm_sources = files(
  'base/intake.cc', 'base/object_table.cc', 'base/parking.cc', 'base/process.cc',
  'base/steering.cc', 'base/timeline.cc',
  'errors/error.cc', 'errors/failure_log.cc', 'errors/outcomes.cc', 'errors/poison.cc',
  'run/device_queue.cc', 'run/fifo_queue.cc', 'run/host_queue.cc', 'run/job_queue.cc', 'run/look_ahead_queue.cc',
  'run/stream_table.cc', 'run/worker_group.cc', 'run/pool/pool_queue.cc', 'run/pool/task_graph.cc',
  'order/dropped_objects.cc', 'order/explain.cc', 'order/hazards.cc', 'order/inferrer.cc', 'order/requests.cc',
  'order/schedule.cc', 'order/schedule_run.cc', 'order/scheduler.cc',
  'threads/blocking.cc', 'threads/driver.cc', 'threads/shutdown.cc', 'threads/simulator.cc',
  'threads/stand_in.cc', 'threads/threaded_driver.cc', 'threads/vm_thread.cc',
  'api/admission.cc', 'api/capture_scope.cc', 'api/engine.cc', 'api/inspection.cc',
  'api/objects.cc', 'api/schedules.cc', 'api/streams.cc', 'api/submit.cc', 'api/vm.cc',
  'api/waits.cc')

eagervm_lib = library('eagervm', vm_sources, profile_sources,
  objects: trace_writers_lib.extract_all_objects(recursive: false),
  include_directories: [public_include, private_include],
  dependencies: [pch_dep, absl_deps, fmt_dep, spdlog_dep, threads_dep, zlib_dep],
  cpp_args: cpp.get_supported_arguments('-fno-semantic-interposition'),
  kwargs: installed_library['public'])

eagervm_dep = declare_dependency(
  link_with: eagervm_lib,
  include_directories: public_include,
  dependencies: [absl_deps, threads_dep])
meson.override_dependency('eagervm', eagervm_dep)
