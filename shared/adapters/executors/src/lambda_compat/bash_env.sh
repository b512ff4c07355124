# shellcheck shell=bash
# Bash sources this file before it reads a script. /bin/bash then restarts as the patched copy beside this file,
# with the same arguments. The copy sources the task's own BASH_ENV, if it has one.
if [[ /proc/self/exe -ef /bin/bash ]]; then
  mapfile -d '' spyhop_arguments </proc/self/cmdline
  # For a script without a shebang, bash forks without exec, so the arguments are its parent's and lack $0.
  for spyhop_argument in "${spyhop_arguments[@]}"; do
    if [[ $spyhop_argument == "$0" ]]; then
      exec -a "${spyhop_arguments[0]}" "${BASH_SOURCE[0]%/*}/bash" "${spyhop_arguments[@]:1}"
    fi
  done
fi
if [[ -e ${SPYHOP_BASH_ENV:-} ]]; then
  # shellcheck source=/dev/null
  source "$SPYHOP_BASH_ENV"
fi
