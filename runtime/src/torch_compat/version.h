// Only this folder may ask for LibTorch's version. docs/libtorch.md lists what the old ones lack.
#pragma once

#include <torch/version.h>

#define MEZZO_TORCH_SINCE(major, minor) \
  (TORCH_VERSION_MAJOR * 1000 + TORCH_VERSION_MINOR >= (major) * 1000 + (minor))
