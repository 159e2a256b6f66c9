tools_test_parts += declare_dependency(
  sources: files('analyze_test.cc', 'check_test.cc', 'corpus_test.cc', 'replay_test.cc',
    'report.cc', 'whatif_test.cc'),
  compile_args: ['-DEAGERVM_REPLAY_VERSION="@0@"'.format(meson.project_version()),
                 '-DEAGERVM_REPLAY_EXE="@0@"'.format(replay_exe.full_path())],
  dependencies: replay_dep)
no_match = catch2_dep.version().version_compare('>= 3') ? 'UnmatchedTestSpec' : 'NoTests'
tools_test_runs += {
  'replay': {'args': '[replay]', 'env': long_cases, 'depends': replay_exe},
  'replay-corpus': {'args': ['--warn', no_match, 'the corpus gives its reference figures'],
                    'env': long_cases, 'depends': replay_exe, 'timeout': 900}}

if not python3.found()
  subdir_done()
endif
replay_test_args = [replay_exe, meson.project_source_root() / 'docs/examples']
test('replay-outputs', python3, args: [files('files_test.py'), 'Outputs', replay_test_args],
  timeout: 300)
foreach tests, file : {
    'Cases': 'profile', 'Reading': 'profile', 'Corpus': 'profile', 'Predictions': 'prediction',
    'Timelines': 'drawing', 'Browser': 'drawing'}
  test('replay-profile-' + tests.to_lower(), python3,
    args: ['-B', files(file + '_test.py'), tests, replay_exe], suite: 'one-thread',
    timeout: 300)
endforeach
if build_tensor
  test('replay-recorded', python3,
    args: [files('files_test.py'), 'Recorded', replay_test_args, train_mlp_exe],
    depends: replay_module,
    timeout: 300)
endif
