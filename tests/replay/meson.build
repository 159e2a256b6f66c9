replay_test = executable('replay_test',
  'analyze_test.cc', 'check_test.cc', 'corpus_test.cc', 'replay_test.cc', 'report.cc', 'whatif_test.cc',
  cpp_args: ['-DEAGERVM_REPLAY_VERSION="@0@"'.format(meson.project_version()),
             '-DEAGERVM_REPLAY_EXE="@0@"'.format(replay_exe.full_path())],
  dependencies: [tool_test_dep, replay_dep],
  link_language: 'cpp')
test('replay', replay_test, depends: replay_exe, timeout: 300)
test('replay-corpus', replay_test,
  args: ['--warn', catch2_dep.version().version_compare('>= 3') ? 'UnmatchedTestSpec' : 'NoTests',
         'the corpus gives its reference figures'],
  depends: replay_exe,
  timeout: 900)

replay_python = find_program('python3', required: get_option('tests'))
if not replay_python.found()
  subdir_done()
endif
replay_test_args = [replay_exe, meson.project_source_root() / 'docs/examples']
test('replay-outputs', replay_python, args: [files('files_test.py'), 'Outputs', replay_test_args],
  timeout: 300)
foreach tests, file : {
    'Cases': 'profile', 'Reading': 'profile', 'Corpus': 'profile', 'Predictions': 'prediction',
    'Timelines': 'drawing', 'Browser': 'drawing'}
  test('replay-profile-' + tests.to_lower(), replay_python,
    args: ['-B', files(file + '_test.py'), tests, replay_exe], suite: 'one-thread',
    timeout: 300)
endforeach
if build_tensor
  test('replay-recorded', replay_python,
    args: [files('files_test.py'), 'Recorded', replay_test_args, train_mlp_exe],
    depends: replay_module,
    timeout: 300)
endif
