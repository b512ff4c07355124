  # Each alarm watches one metric that AWS publishes free, and costs $0.10 a month.
  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}_dead_letters
      AlarmDescription: !Sub A message, event or stream batch was given up. Run `spyhop doctor --stack ${AWS::StackName}`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref "AWS::NoValue"]

  StreamAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}_stream_age
      AlarmDescription: !Sub The scheduler is over a minute behind the table. Run `spyhop doctor --stack ${AWS::StackName}`.
      Namespace: AWS/Lambda
      MetricName: IteratorAge
      Dimensions: [{Name: FunctionName, Value: !Ref Scheduler}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 60000
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref "AWS::NoValue"]

  # The two sweeps fire ten times in five minutes, and one alone five or six. A sweep that fires
  # and then fails is sent to the dead-letter queue.
  SweepQuietAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}_sweep_quiet
      AlarmDescription: !Sub A sweep has stopped firing. Run `spyhop doctor --stack ${AWS::StackName}`.
      Namespace: AWS/Scheduler
      MetricName: InvocationAttemptCount
      Dimensions: [{Name: ScheduleGroup, Value: !Ref Sweeps}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: LessThanThreshold
      Threshold: 7
      TreatMissingData: breaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref "AWS::NoValue"]

