# The clang-tidy that `./dev lint` runs. It creates this environment on first use.
# Version 22 does not search system headers, where 21 spends most of its time on LibTorch's and
# Clang's. It cannot share environment.yml with the LLVM that mezzo-tidy is built on.
name: mezzo-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22
  - clang-22  # The compiler's own headers.
