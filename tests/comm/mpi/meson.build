# Open MPI is not built for sanitizers.
if get_option('b_sanitize') != 'none' or not find_program('mpirun', required: false).found()
  subdir_done()
endif
comm_mpirun = find_program('../../support/mpirun')

comm_mpi_test = executable('comm_mpi_test', 'world.cc',
  dependencies: [comm_suite_dep, mpi_dep])

# All ranks must run the cases in one order, and recent versions of Catch2 shuffle them by default.
comm_mpi_suite = [
  comm_mpi_test, '--order', 'decl', strict, '[collectives],[global],[peers]']

foreach devices, ranks : {'11': '2', '111': '3', '1111': '4', '22': '2'}
  test('comm-mpi-' + devices, comm_mpirun,
    args: [ranks, comm_mpi_suite],
    env: {'EAGERVM_TEST_DEVICES': devices}, timeout: 300)
endforeach

comm_mpi_program = executable('comm_mpi_program', 'exiting.cc', 'network.cc', 'program.cc',
  dependencies: [test_dep, mpi_dep])

comm_mpirun_tcp = find_program('mpirun_tcp')
test('comm-mpi-tcp', comm_mpirun_tcp,
  args: ['3', comm_mpi_suite],
  env: {'EAGERVM_TEST_DEVICES': '111'}, timeout: 300)
# Open MPI's TCP, unlike its shared memory as the other tests use it, overruns a short receive.
test('comm-mpi-tcp-lengths', comm_mpirun_tcp, args: ['2', comm_mpi_program, 'wrong-lengths'],
  timeout: 120)
test('comm-mpi-tcp-cut', find_program('cut_test'), args: comm_mpi_program, timeout: 120)

if build_tools
  tools_test_parts += declare_dependency(
    sources: files('process_test.cc'),
    compile_args: ['-DEAGERVM_MPIRUN="@0@"'.format(mpirun),
                   '-DEAGERVM_MPI_PROGRAM="@0@"'.format(comm_mpi_program.full_path())])
  tools_test_runs += {'comm-mpi-processes': {'args': '[mpi]', 'depends': comm_mpi_program}}
endif
