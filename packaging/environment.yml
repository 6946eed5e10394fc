# What `./dev package` needs beyond environment.yml. It creates this environment on first use.
name: mezzo-packaging
channels:
  - conda-forge
  - nodefaults
dependencies:
  - patchelf
  - rattler-build
