# Python's torch, in the version that the runtime is built with, for the page on extension modules.
name: mezzo-python
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pytorch=2.10.*=cpu_mkl*
  - python=3.12
  - numpy
  - pybind11
  - setuptools
