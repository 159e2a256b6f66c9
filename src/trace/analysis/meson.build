analysis_dep = declare_dependency(
  link_with: static_library('eagervm-analysis',
    'check.cc', 'critical_path.cc', 'durations.cc', 'figures.cc', 'forecast.cc', 'host_tasks.cc',
    'host_waits.cc', 'job.cc', 'memory.cc', 'native_profile.cc', 'observed_job.cc',
    'observed_path.cc', 'observed_rank.cc', 'order.cc', 'periods.cc', 'plan.cc', 'selection.cc',
    'stream_tasks.cc', 'task_graph.cc',
    dependencies: [pch_dep, trace_dep]),
  dependencies: trace_dep)
