# Programs on CUDA, with and without a graph.
tensor_cases += files('failure_test.cc', 'program_lab.cc', 'random_test.cc', 'value_test.cc')
sim_only_cases += files('calls_test.cc')
