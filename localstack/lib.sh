# shellcheck shell=bash
# Variables and functions shared by the project's shell scripts.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools

fail() {
  echo "error: $*" >&2
  exit 1
}

# run_with_lock NAME COMMAND...: runs COMMAND while holding an exclusive lock on .tools/NAME.lock.
run_with_lock() {
  mkdir -p "$tools"
  (
    python3 -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)' || fail "Python 3.10 or newer is needed"
    "${@:2}"
  ) 9>"$tools/$1.lock"
}

# install_python_packages VENV REQUIREMENTS PYTHON: does nothing if VENV was installed from an identical REQUIREMENTS file.
install_python_packages() {
  run_with_lock "$(basename "$1")" create_venv "$@"
}

create_venv() {
  cmp -s "$2" "$1/installed.txt" && return
  echo "Installing $(basename "$1") in $1" >&2
  "$3" -m venv --clear "$1" || fail "$3 cannot make a virtual environment; on Debian, install python3-venv"
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --no-deps -r "$2" >&2
  cp "$2" "$1/installed.txt"
}

# use_emulator URL: points every AWS client of this shell at the emulator, with dummy credentials.
use_emulator() {
  emulator_env=(
    "AWS_ENDPOINT_URL=$1" AWS_REGION=us-east-1 AWS_DEFAULT_REGION=us-east-1
    AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test AWS_EC2_METADATA_DISABLED=true
  )
  unset "${!AWS_@}"
  export "${emulator_env[@]}" AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
}

# wait_for_emulator PID: returns once the health check succeeds, and fails if process PID exits first.
wait_for_emulator() {
  for _ in $(seq 1200); do
    kill -0 "$1" 2>/dev/null || fail "the emulator stopped while starting"
    curl --silent --fail --noproxy '*' --output /dev/null "$AWS_ENDPOINT_URL/_localstack/health" && return
    sleep 0.1
  done
  fail "the emulator did not answer at $AWS_ENDPOINT_URL"
}
