# Compiling the verifiers takes longer than their quick searches, except with tcc.
tcc = find_program('tcc', required: false)
test('models', find_program('run'), env: tcc.found() ? {'CC': tcc.full_path()} : {},
  suite: 'models', timeout: 300)
