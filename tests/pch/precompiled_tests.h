// What the build compiles once for all test cases.
#ifndef EAGERVM_PRECOMPILED_TESTS_H
#define EAGERVM_PRECOMPILED_TESTS_H

#include <eagervm/comm.h>
#include <eagervm/eagervm.h>
#include <eagervm/program.h>
#include <eagervm/tensor.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <latch>
#include <random>

#include "pch/headers/precompiled.h"
#include "support/listener.h"

#endif
