# conda-forge's LibTorch 2.6, which has the new C++ ABI, with Clang and Highway.
name: mezzo-libtorch-2.6
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.6.*=cpu_mkl*
  - clangxx=21
  - llvm-openmp
  - libhwy
  - cmake
  - ninja
  - nlohmann_json
  - rapidjson
  - cli11
  - xxhash
  - mpich
  - gtest
  - gmock
  - python=3.12
  - pytest
