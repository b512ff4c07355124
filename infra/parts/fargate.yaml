  {{ id }}Cluster:
    Type: AWS::ECS::Cluster
    Metadata:
      checkov:
        skip:
          - {id: CKV_AWS_65, comment: "Container Insights bills a custom metric for each task family."}
    Properties:
      ClusterName: !Sub ${AWS::StackName}_{{ name }}

  {{ id }}Task:
    Type: AWS::ECS::TaskDefinition
    Properties:
      Family: !Sub ${AWS::StackName}_{{ name }}_task
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: "{{ group.cpu }}"
      Memory: "{{ group.memory }}"
{% if group.disk %}
      EphemeralStorage: {SizeInGiB: {{ (group.disk + 1023) // 1024 }}}
{% endif %}
      RuntimePlatform: {OperatingSystemFamily: LINUX, CpuArchitecture: !If [WorkersOnArm, ARM64, X86_64]}
      TaskRoleArn: !GetAtt {{ id }}Role.Arn
      ExecutionRoleArn: !GetAtt {{ id }}ExecutionRole.Arn
      ContainerDefinitions:
        - Name: worker
          Image: {{ group.image | tojson if group.image else "!Ref WorkerImage" }}
          Essential: true
          StopTimeout: 30
          LogConfiguration:
            LogDriver: awslogs
            Options: {awslogs-group: !Ref {{ id }}Logs, awslogs-region: !Ref "AWS::Region", awslogs-stream-prefix: task}
          Environment:
            - {Name: SPYHOP_FUNCTION, Value: worker}
            - {Name: SPYHOP_GROUP, Value: "{{ name }}"}
{% for variable, value in environment %}
            - {Name: {{ variable }}, Value: {{ value }}}
{% endfor %}

  # ECS assumes this role to start a task. The task itself cannot use it.
  {{ id }}ExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref "AWS::NoValue"]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
{{ ecs_trust }}
      Policies:
        - PolicyName: start
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
{{ logs }}
              - {Effect: Allow, Action: "ecr:GetAuthorizationToken", Resource: "*"}
              - Effect: Allow
                Action: ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
                Resource: !Sub "arn:${AWS::Partition}:ecr:*:*:repository/*"
              - {Effect: Allow, Action: "ssm:GetParameters", Resource: {{ parameters }}}
              - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: {{ secrets }}}

  # The poller runs the steps of AWS jobs and S3 waits. They only call AWS, so they need no Fargate task.
  {{ id }}Poller:
    Type: AWS::Lambda::Function
{{ function_findings }}
    Properties:
      FunctionName: !Sub ${AWS::StackName}_poll_{{ name }}
      Role: !GetAtt {{ id }}Role.Arn
      Runtime: provided.al2023
      Handler: bootstrap
      Architectures: [!Ref WorkerArchitecture]
      Code: {S3Bucket: !Ref ArtifactBucket, S3Key: !Ref WorkerKey}
      MemorySize: 256
      Timeout: {{ group.timeout - 60 }}
{{ logging }}
        LogGroup: !Ref {{ id }}Logs
      Environment:
        Variables:
          SPYHOP_FUNCTION: worker
          SPYHOP_GROUP: "{{ name }}"
{% for variable, value in environment %}
          {{ variable }}: {{ value }}
{% endfor %}

  # The launcher passes each message to a new Fargate task or to the poller, and runs no user code.
  {{ id }}LauncherRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref "AWS::NoValue"]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
{{ lambda_trust }}
      Policies:
        - PolicyName: launch
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
{{ attempts }}
{{ queue }}
{{ logs }}
              - {Effect: Allow, Action: "s3:PutObject", Resource: !Sub "${Bucket.Arn}/messages/{{ name }}/*"}
              - {Effect: Allow, Action: "lambda:InvokeFunction", Resource: !GetAtt {{ id }}Poller.Arn}
              - Effect: Allow
                Action: ecs:RunTask
                Resource: !Sub "{{ arn('ecs') }}:task-definition/${AWS::StackName}_{{ name }}_task*"
                Condition:
                  ArnEquals:
                    ecs:cluster: !GetAtt {{ id }}Cluster.Arn
              - Effect: Allow
                Action: ["ecs:DescribeTasks", "ecs:TagResource"]
                Resource: !Sub "{{ arn('ecs') }}:task/${AWS::StackName}_{{ name }}/*"
              # A `container` task runs from a copy of the definition that adds its image.
              - Effect: Allow
                Action: ecs:RegisterTaskDefinition
                Resource: !Sub "{{ arn('ecs') }}:task-definition/${AWS::StackName}_{{ name }}_task-*"
              - {Effect: Allow, Action: "ecs:DescribeTaskDefinition", Resource: "*"}
              - Effect: Allow
                Action: iam:PassRole
                Resource: [!GetAtt {{ id }}Role.Arn, !GetAtt {{ id }}ExecutionRole.Arn]
                Condition:
                  StringEquals:
                    iam:PassedToService: ecs-tasks.amazonaws.com
              - {Effect: Allow, Action: "ssm:GetParameter", Resource: {{ parameters }}}
              - {Effect: Allow, Action: "secretsmanager:DescribeSecret", Resource: {{ secrets }}}

  {{ id }}Launcher:
    Type: AWS::Lambda::Function
{{ function_findings }}
    Properties:
      FunctionName: !Sub ${AWS::StackName}_launch_{{ name }}
      Role: !GetAtt {{ id }}LauncherRole.Arn
      Runtime: provided.al2023
      Handler: bootstrap
      Architectures: [!Ref WorkerArchitecture]
      Code: {S3Bucket: !Ref ArtifactBucket, S3Key: !Ref WorkerKey}
      MemorySize: 256
      Timeout: {{ group.timeout }}
{{ logging }}
        LogGroup: !Ref {{ id }}Logs
      Environment:
        Variables:
          SPYHOP_FUNCTION: worker
          SPYHOP_GROUP: "{{ name }}"
{% for variable, value in environment %}
          {{ variable }}: {{ value }}
{% endfor %}
          SPYHOP_FARGATE_CLUSTER: !GetAtt {{ id }}Cluster.Arn
          SPYHOP_FARGATE_POLLER: !Ref {{ id }}Poller
          SPYHOP_FARGATE_TASK: !Ref {{ id }}Task
          SPYHOP_FARGATE_SUBNETS: {{ group.vpc.subnets | join(",") }}
          SPYHOP_FARGATE_SECURITY_GROUPS: {{ group.vpc.security_groups | join(",") }}
          SPYHOP_FARGATE_PUBLIC_IP: {{ "ENABLED" if group.vpc.public_ip else "DISABLED" }}

