if python3.found()
  test('faults-apply', python3, args: files('faults.py'), suite: 'faults')
endif
