{# Macros that the other parts share. The parts are MiniJinja templates, joined by shared/adapters/deploy/src/template.rs. #}
{% set queue_prefix %}!Join ["", [!Select [0, !Split ["_dead", !Ref DeadLetters]], "_work_"]]{% endset %}
{% set environment = [
  ("SPYHOP_STACK", '!Ref "AWS::StackName"'),
  ("SPYHOP_TABLE", "!Ref Table"),
  ("SPYHOP_BUCKET", "!Ref Bucket"),
  ("SPYHOP_RETENTION_DAYS", "!Ref RetentionDays"),
  ("SPYHOP_QUEUE_PREFIX", queue_prefix),
  ("SPYHOP_LOG", "!Ref LogLevel"),
] %}
{% set function_findings %}
    Metadata:
      checkov:
        skip:
          - {id: CKV_AWS_115, comment: "Reserving concurrency fails on an account with a quota of 10. Queue mappings cap the workers."}
          - {id: CKV_AWS_116, comment: "Failures reach the dead-letter queue through destinations and redrive policies."}
          - {id: CKV_AWS_117, comment: "It calls only AWS's APIs and webhooks. A worker group joins a VPC if its settings name one."}
          - {id: CKV_AWS_173, comment: "The variables hold names of resources, never a secret."}
{%- endset %}
{% set log_group %}
    Type: AWS::Logs::LogGroup
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Metadata:
      checkov:
        skip:
          - {id: CKV_AWS_158, comment: "Encrypted with CloudWatch's own key."}
    Properties:
      RetentionInDays: !Ref LogRetentionDays
{%- endset %}
{% set logging %}
      LoggingConfig:
        LogFormat: JSON
        SystemLogLevel: WARN # leaves out the START, END and REPORT lines of each invocation
        ApplicationLogLevel: !Ref LogLevel
{%- endset %}
