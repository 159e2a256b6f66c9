// The Context that the framework runs in.
#pragma once

#include <eagervm/tensor/context.h>

#include <memory>
#include <vector>

namespace training {

// The built-in operators and the framework's own.
std::vector<eagervm::OperatorDef> Operators();

// Makes `options` fit for the CPU and `count` devices from `first` on, or else throws.
void Configure(eagervm::Device first, int count, eagervm::ContextOptions& options);

// One that is configured for a single device.
std::unique_ptr<eagervm::Context> NewContext(eagervm::Device device,
                                             eagervm::ContextOptions options = {
                                                 .operators = Operators()});

}  // namespace training
