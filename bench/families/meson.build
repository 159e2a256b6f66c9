# Each name is a file here, which defines `void name::Add(Benchmarks&)`. Rows print in this order.
bench_families = [
  'throughput',
  'round_trip',
  'on_caller',
  'efficiency',
  'sequential',
  'ranges',
  'leases',
  'releases',
  'large_steps',
  'backlog',
  'scale',
  'profiler',
  'growth',
  'trace_growth',
]
if build_tensor
  bench_families += ['tensor_growth', 'tensor', 'program']
endif

bench_family_sources = []
bench_family_macro = '-DEAGERVM_BENCH_FAMILIES(X)='
foreach family : bench_families
  bench_family_sources += files(family + '.cc')
  bench_family_macro += ' X(@0@)'.format(family)
endforeach
