# shellcheck shell=bash
# Creates and enters the conda environment that environment.yml describes. Sourced by ./dev.

fail() {
  echo "dev: $*" >&2
  exit 1
}

detect_device() {
  if nvidia-smi --list-gpus 2>/dev/null | grep -q '^GPU'; then echo cuda; else echo cpu; fi
}

environment_spec() {
  case "$MEZZO_DEVICE" in
    cpu) cat "$1" ;;
    cuda) sed -e '/ # \[cpu\]$/d' -e 's/^  # \[cuda\] /  /' "$1" ;;
    *) fail "MEZZO_DEVICE is '$MEZZO_DEVICE'; use cpu or cuda" ;;
  esac
}

find_package_manager() {
  local name
  for name in micromamba mamba conda; do
    type -P "$name" && return
  done
  # `conda init` and `micromamba shell init` define shell functions, which a script cannot see.
  for name in "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
    [[ -x "$name" ]] && echo "$name" && return
  done
  fail "found none of micromamba, mamba or conda. Install one, then run this again.
micromamba is a single binary: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
}

create_environment() {
  local prefix=$1 spec=$2 manager
  manager=$(find_package_manager) || exit
  echo "dev: creating the $MEZZO_DEVICE environment in $prefix (first use only)" >&2
  rm -rf "$prefix"
  echo "$spec" >"$prefix.yml"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$manager" env create --quiet --prefix "$prefix" --file "$prefix.yml" </dev/null ||
    fail "$manager could not create the environment"
  touch "$prefix/.complete"
}

# Everything goes to stderr: `./dev run` must leave stdout to its command.
enter_environment() {
  local spec prefix script
  export MEZZO_DEVICE=${MEZZO_DEVICE:-$(detect_device)}
  spec=$(environment_spec "$1") || exit
  # With no GPU to ask, the solver and the compiler have to be told what to build for.
  if [[ "$MEZZO_DEVICE" == cuda && "$(detect_device)" == cpu ]]; then
    export CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-13.0}
    export TORCH_CUDA_ARCH_LIST=${TORCH_CUDA_ARCH_LIST:-8.0}
  fi
  # The name follows the contents, so an edited environment.yml gets a new environment.
  prefix=${MEZZO_ENV_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/mezzo}/$MEZZO_DEVICE-$(cksum <<<"$spec" | cut -d' ' -f1)
  if [[ ! -e "$prefix/.complete" ]]; then
    mkdir -p "$(dirname "$prefix")"
    (
      if command -v flock >/dev/null; then flock 9; fi
      [[ -e "$prefix/.complete" ]] || create_environment "$prefix" "$spec"
    ) 9>"$prefix.lock" || exit
  fi
  export CONDA_PREFIX=$prefix PATH=$prefix/bin:$PATH
  set +u # Activation scripts read variables that may be unset.
  for script in "$prefix"/etc/conda/activate.d/*.sh; do
    # shellcheck source=/dev/null
    if [[ -e "$script" ]]; then source "$script"; fi
  done
  set -u
  export CMAKE_PREFIX_PATH=$prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  # ccache skips files that use a precompiled header unless it is told that these are safe.
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
} >&2
