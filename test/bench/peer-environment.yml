# DeepSpeed, for the benchmark alone. `./dev bench` creates this environment on first use.
# PyTorch is the build of LibTorch in environment.yml, so both sides run the same operators.
name: mezzo-peer
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.10.*=cpu_mkl*  # [cpu]
  # [cuda] - pytorch=2.10.*=cuda*_mkl*
  # [cuda] - cuda-nvcc
  # [cuda] - cuda-libraries-dev
  - gxx=14  # With ninja, for the fused optimizers that DeepSpeed compiles on first use.
  - ninja
  - pip
  - pip:
      - deepspeed==0.19.6
