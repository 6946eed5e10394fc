# What builds the wheel and the archive. It has no LibTorch, since they hold the runtime's sources.
name: mezzo-portable
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14
  - sysroot_linux-64=2.28  # The glibc that PyTorch's own wheels need. Wheel.cmake names it too.
  - clangdev=21
  - llvmdev=21
  - cli11>=2.1
  - cmake>=3.25
  - ninja
  - patchelf
  - python=3.12
  - wheel
  # The packages carry these, for the runtime's build.
  - libhwy>=1.4  # Older builds need the libgcc_s of GCC 13.
  - nlohmann_json>=3.11
  - rapidjson>=1.1
  - xxhash>=0.8
