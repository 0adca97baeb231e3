# What the aws-asg plugin needs in AWS for spot notices, termination hooks, rolls and prices.
# Attach the policy to the agent's role, and put the two outputs in the plugin's config.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.0" }
  }
}

variable "groups" {
  description = "The names of the pool's Auto Scaling groups"
  type        = set(string)
}

locals {
  hook = "tidewright"
  rules = {
    spot        = { source = "aws.ec2", type = "EC2 Spot Instance Interruption Warning" }
    rebalance   = { source = "aws.ec2", type = "EC2 Instance Rebalance Recommendation" }
    state       = { source = "aws.ec2", type = "EC2 Instance State-change Notification" }
    maintenance = { source = "aws.health", type = "AWS Health Event" }
  }
}

data "aws_autoscaling_group" "pool" {
  for_each = var.groups
  name     = each.key
}

resource "aws_sqs_queue" "notices" {
  name                    = "tidewright"
  sqs_managed_sse_enabled = true
}

resource "aws_cloudwatch_event_rule" "notice" {
  for_each      = local.rules
  name          = "tidewright-${each.key}"
  event_pattern = jsonencode({ source = [each.value.source], "detail-type" = [each.value.type] })
}

resource "aws_cloudwatch_event_target" "notice" {
  for_each = aws_cloudwatch_event_rule.notice
  rule     = each.value.name
  arn      = aws_sqs_queue.notices.arn
}

# Whoever may send to the queue can have a node drained, so only these rules may.
resource "aws_sqs_queue_policy" "notices" {
  queue_url = aws_sqs_queue.notices.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "events.amazonaws.com" }
      Action    = "sqs:SendMessage"
      Resource  = aws_sqs_queue.notices.arn
      Condition = { ArnEquals = { "aws:SourceArn" = [for rule in aws_cloudwatch_event_rule.notice : rule.arn] } }
    }]
  })
}

# The timeout outlasts a change of leader.
resource "aws_autoscaling_lifecycle_hook" "drain" {
  for_each               = var.groups
  name                   = local.hook
  autoscaling_group_name = each.key
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = 300
  default_result         = "CONTINUE"
}

resource "aws_iam_policy" "tidewright" {
  name = "tidewright"
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect = "Allow"
        Action = [
          "autoscaling:DescribeAutoScalingGroups",
          "autoscaling:DescribeInstanceRefreshes",
          "autoscaling:DescribeLaunchConfigurations",
          "autoscaling:DescribeLifecycleHooks",
          "autoscaling:DescribeScalingActivities",
          "ec2:DescribeInstanceTypes",
          "ec2:DescribeLaunchTemplateVersions",
          "ec2:DescribeSpotPriceHistory",
          "pricing:GetProducts",
        ]
        Resource = "*"
      },
      {
        Effect = "Allow"
        Action = [
          "autoscaling:CompleteLifecycleAction",
          "autoscaling:RecordLifecycleActionHeartbeat",
          "autoscaling:TerminateInstanceInAutoScalingGroup",
          "autoscaling:UpdateAutoScalingGroup",
        ]
        Resource = [for group in data.aws_autoscaling_group.pool : group.arn]
      },
      {
        Effect   = "Allow"
        Action   = ["sqs:DeleteMessage", "sqs:ReceiveMessage"]
        Resource = aws_sqs_queue.notices.arn
      },
    ]
  })
}

output "aws_sqs_queue_url" {
  value = aws_sqs_queue.notices.url
}

output "aws_lifecycle_hook" {
  value = local.hook
}
