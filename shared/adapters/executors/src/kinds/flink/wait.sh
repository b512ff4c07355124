# shellcheck shell=bash
# Waits for Flink jobs that have outlived their client. The first argument names one of the wait_for functions.
# It is one process, so that the supervisor holds the cancel command for the whole wait.

# The exit statuses that wait.rs interprets.
failed=3 canceled=4 unknown=5
poll_seconds=5
# Consecutive failed queries, about five minutes' worth, after which the result is unknown.
max_failures=60
failure_count=0

# record_failure OUTPUT: counts a failed query, prints OUTPUT for the first in a row, and exits at max_failures.
record_failure() {
  ((failure_count++ > 0)) || echo "$1"
  ((failure_count < max_failures)) || exit $unknown
}

# wait_for_yarn APPLICATION_ID YARN
wait_for_yarn() {
  local report
  while :; do
    report=$("$2" application -status "$1" 2>&1)
    case $report in
      *'Final-State : SUCCEEDED'*) exit 0 ;;
      *'Final-State : FAILED'*) echo "$report" && exit $failed ;;
      *'Final-State : KILLED'*) echo "$report" && exit $canceled ;;
      *'State : FINISHED'* | *"doesn't exist in RM"*) echo "$report" && exit $unknown ;;
      *'Final-State : UNDEFINED'*) failure_count=0 ;;
      *) record_failure "$report" ;;
    esac
    sleep $poll_seconds
  done
}

# wait_for_kubernetes CLUSTER_ID KUBECTL [OPTION...]
# Flink deletes the cluster however the application ends, so only the job manager's log has the result.
wait_for_kubernetes() {
  local id=$1 pipe=$FLINK_LOG_DIR/jobmanager.pipe line status='' deployment
  shift
  # Lambda has no /dev/fd for process substitution.
  mkfifo "$pipe" || exit $unknown
  while :; do
    "$@" logs --follow --tail=-1 --selector "app=$id,component=jobmanager" >"$pipe" 2>&1 &
    # After the result, read for about 10 s more to get its stack trace: the log never ends if the cluster is kept.
    while IFS= read -r ${status:+-t 10} line; do
      printf '%s\n' "$line"
      if [[ -n $status ]]; then
        ((SECONDS < 10)) && continue
        break
      fi
      case $line in
        *'Application completed SUCCESSFULLY'* | *' down with application status SUCCEEDED'*) status=0 ;;
        *'Application CANCELED: '* | *' down with application status CANCELED'*) status=$canceled ;;
        *'Application FAILED: '* | *' down with application status FAILED'*) status=$failed ;;
        *'Application failed unexpectedly'* | *'Could not create application program'*) status=$failed ;;
      esac
      [[ -z $status ]] || SECONDS=0
    done <"$pipe"
    if [[ -n $status ]]; then
      kill $! 2>/dev/null
      # A later task can reuse the cluster id only once the deployment is gone.
      ((status != 0)) || "$@" wait --for=delete "deployment/$id" --timeout=30s >/dev/null 2>&1
      exit "$status"
    elif deployment=$("$@" get deployment "$id" --ignore-not-found --output name 2>"$pipe.error"); then
      [[ -n $deployment ]] || exit $unknown
      failure_count=0
    else
      record_failure "$(<"$pipe.error")"
    fi
    sleep $poll_seconds
  done
}

# wait_for_jobs 'JOB_ID...' FLINK [OPTION...]
wait_for_jobs() {
  local pending=$1 running id listing entry is_first_listing=1
  shift
  while :; do
    if listing=$("$1" list --all "${@:2}" 2>&1); then
      failure_count=0 running=''
      for id in $pending; do
        entry=$(grep -F " : $id : " <<<"$listing")
        case $entry in
          *'(FINISHED)') ;;
          *'(FAILED)') echo "$entry" && exit $failed ;;
          # In the first listing, neither is an error: a program may cancel its own job once it has read enough
          # rows, and Flink drops old jobs from the list.
          *'(CANCELED)' | *'(CANCELLING)') ((is_first_listing)) || exit $canceled ;;
          '') ((is_first_listing)) || exit $unknown ;;
          *) running+=" $id" ;;
        esac
      done
      [[ -n $running ]] || exit 0
      pending=$running is_first_listing=0
    else
      record_failure "$listing"
    fi
    sleep $poll_seconds
  done
}

"$@"
