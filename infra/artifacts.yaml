AWSTemplateFormatVersion: "2010-09-09"
Description: Holds the function builds and worker images of one spyhop stack.

Parameters:
  Stack:
    Type: String
    AllowedPattern: "[a-z][a-z0-9-]{0,23}"
    Description: The name of the spyhop stack.
  Images:
    Type: String
    Default: "yes"
    AllowedValues: ["yes", "no"]
    Description: Whether to make a repository for worker images.
  RequireTls:
    Type: String
    Default: "yes"
    AllowedValues: ["yes", "no"]
    Description: Whether the bucket refuses plain HTTP. Only an endpoint at an http:// address needs "no".

Conditions:
  RequiresTls: !Equals [!Ref RequireTls, "yes"]
  HasImages: !Equals [!Ref Images, "yes"]

# Nothing here expires: a rollback needs the build before, and a deleted image breaks its function.
Resources:
  Bucket:
    Type: AWS::S3::Bucket
    Metadata:
      checkov:
        skip:
          - {id: CKV_AWS_18, comment: "It holds only builds, and CloudTrail records each deployment of one."}
          - {id: CKV_AWS_21, comment: "Keys are hashes of the content, so nothing is overwritten."}
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      OwnershipControls:
        Rules: [{ObjectOwnership: BucketOwnerEnforced}]

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Condition: RequiresTls
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: OnlyTls
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool:
                aws:SecureTransport: "false"

  Repository:
    Type: AWS::ECR::Repository
    Condition: HasImages
    Metadata:
      checkov:
        skip:
          - {id: CKV_AWS_136, comment: "Encrypted with AWS's own key. The stock image holds nothing private."}
    Properties:
      RepositoryName: !Sub spyhop/${Stack}/worker
      EmptyOnDelete: true
      ImageTagMutability: IMMUTABLE
      ImageScanningConfiguration: {ScanOnPush: true}
      RepositoryPolicyText:
        Version: "2012-10-17"
        Statement:
          - Sid: LambdaECRImageRetrievalPolicy
            Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: ["ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
            Condition:
              ArnLike:
                aws:SourceArn: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${Stack}_*

Outputs:
  Bucket: {Value: !Ref Bucket}
  Repository: {Condition: HasImages, Value: !GetAtt Repository.RepositoryUri}
