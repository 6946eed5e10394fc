# Programs that only the tests of build systems, packages and the audit's page run. They create this
# environment on first use.
name: mezzo-test-tools
channels:
  - conda-forge
  - nodefaults
dependencies:
  - make
  - pkg-config
  - git
  - pre-commit
  - clangxx=21
  - gdb
