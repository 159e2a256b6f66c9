// The release that these headers belong to.
#pragma once

#define EAGERVM_VERSION_MAJOR 0
#define EAGERVM_VERSION_MINOR 1
#define EAGERVM_VERSION_PATCH 0
