profile_sources = files('decoder.cc', 'entry_points.cc', 'profile.cc', 'profiler.cc', 'recorder.cc',
  'trace_file.cc')
