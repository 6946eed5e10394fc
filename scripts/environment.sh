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

install_bootstrap() {
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
    fail "this needs Python 3.10 or later as python3, and found $(python3 --version 2>/dev/null || echo none)"
  python3 -c 'import pip' 2>/dev/null || fail "python3 has no pip. On Debian: apt install python3-pip"
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --no-user --target "$2" \
    --requirement "$1" </dev/null || fail "pip could not install py-rattler"
}

# MEZZO_BOOTSTRAP_PYTHON names a Python that has bootstrap-requirements.txt already.
create_environment() {
  local prefix=$1 spec=$2 scripts bootstrap=$1.bootstrap python=${MEZZO_BOOTSTRAP_PYTHON:-python3}
  scripts=$(dirname "${BASH_SOURCE[0]}")
  echo "dev: creating the $MEZZO_DEVICE environment in $prefix (first use only)" >&2
  rm -rf "$prefix" "$bootstrap"
  echo "$spec" >"$prefix.yml"
  [[ -n "${MEZZO_BOOTSTRAP_PYTHON:-}" ]] ||
    install_bootstrap "$scripts/bootstrap-requirements.txt" "$bootstrap"
  PYTHONPATH=$bootstrap${PYTHONPATH:+:$PYTHONPATH} \
    "$python" "$scripts/create_environment.py" "$prefix.yml" "$prefix" </dev/null ||
    fail "could not create the environment"
  rm -rf "$bootstrap"
  touch "$prefix/.complete"
}

# Everything goes to stderr: `./dev run` must leave stdout to its command.
enter_environment() {
  local spec prefix script
  export MEZZO_DEVICE=${MEZZO_DEVICE:-$(detect_device)}
  spec=$(environment_spec "$1") || exit
  # With no GPU to ask, the solver has to be told what the driver would serve.
  if [[ "$MEZZO_DEVICE" == cuda && "$(detect_device)" == cpu ]]; then
    export CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-13.0}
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
