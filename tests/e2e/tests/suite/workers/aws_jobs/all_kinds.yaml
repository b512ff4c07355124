tasks:
  glue: {glue: {job: clean, arguments: {--day: "7"}, request: {Timeout: 5, Arguments: {--mode: full}}}}
  crawler: {glue_crawler: {crawler: orders}}
  athena:
    athena:
      query: select id, name from :table where name = :name
      bind: {name: "it's"}
      identifiers: {table: orders}
      fetch: all
      database: sales
      catalog: AwsDataCatalog
      workgroup: primary
      output_location: s3://results/
  redshift: {redshift: {workgroup: main, database: dev, query: select 1, fetch: all}}
  redshift_batch:
    redshift: {cluster: main, database: dev, db_user: etl, query: [select 1, delete from t], fetch: first}
  emr_serverless:
    emr_serverless:
      application: 00abcdefgh
      role: arn:aws:iam::123456789012:role/job
      entry_point: s3://code/job.py
      args: [--day, "7"]
      spark_parameters: --conf spark.executor.cores=4
  emr_step:
    emr_step: {cluster: j-1, class: Main, args: [run], request: {Steps: [{ActionOnFailure: CANCEL_AND_WAIT}]}}
  batch: {batch: {queue: main, definition: load, command: [run], environment: {DAY: "7"}, parameters: {a: b}}}
  ecs: {ecs: {cluster: main, task_definition: load}}
  ecs_container:
    ecs:
      cluster: main
      task_definition: load
      container: app
      command: [run]
      environment: {DAY: "7"}
      launch_type: fargate
      subnets: [subnet-1]
      security_groups: [sg-1]
      public_ip: true
  step_functions:
    step_functions:
      state_machine: arn:aws:states:us-east-1:123456789012:stateMachine:load:live
      input: {day: 7}
  training:
    sagemaker:
      job_type: training
      role: arn:aws:iam::123456789012:role/job
      image: train
      command: [run]
      instance_type: ml.m5.xlarge
      input: s3://data/in/
      output: s3://data/out/
      hyperparameters: {epochs: "3"}
  processing:
    sagemaker:
      job_type: processing
      role: arn:aws:iam::123456789012:role/job
      image: process
      instance_type: ml.m5.xlarge
      instance_count: 2
      input: s3://data/in/
      output: s3://data/out/
  transform:
    sagemaker:
      job_type: transform
      model: churn
      instance_type: ml.m5.xlarge
      input: s3://data/in/
      output: s3://data/out/
      environment: {DAY: "7"}
