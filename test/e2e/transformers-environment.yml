# Hugging Face's libraries, for the test of examples/lora alone. It creates this environment on
# first use.
name: mezzo-transformers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.10.*=cpu_mkl*
  - pip
  - pip:
      - transformers>=4.56
