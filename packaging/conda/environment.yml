# What `./dev package --conda` needs. It creates this environment on first use.
name: mezzo-conda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rattler-build
