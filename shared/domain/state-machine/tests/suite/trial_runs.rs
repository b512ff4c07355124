//! Dry runs.

use spyhop_state_machine_harness::*;

#[test]
fn a_dry_run_shows_what_it_could_not_evaluate() {
    let yaml = "tasks:
  a: {shell: ok}
  reader: {shell: ok, needs: a, env: {X: \"{{ tasks.a.outputs.x | default('0') }}\"}}
  later: {shell: ok, needs: reader}
  s: {needs: a, switch: [{when: tasks.a.outputs.x == '1', then: big}, {then: small}]}
  big: {shell: ok}
  small: {shell: ok}
  each: {shell: ok, for_each: ['1', x], env: {X: '{{ item | int }}'}}";
    let harness = StateMachineHarness::start_with(yaml, |start| start.is_dry = true);
    assert_eq!(
        harness.summarize(),
        "succeeded: a=succeeded reader=unevaluated later=succeeded s=unevaluated big=unevaluated small=unevaluated \
         each=unevaluated each[0]=succeeded each[1]=unevaluated"
    );
    assert_contains(
        harness.explain(Some("reader")),
        "cannot read the outputs of task `a`: a dry run does not execute it",
    );
}
