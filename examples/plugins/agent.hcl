# A block for each source and cloud besides Prometheus and AWS's groups. Keep those that you use.

apm "aws-sqs" {
  driver = "aws-sqs"
  config = { aws_region = "eu-west-1" }
}

apm "aws-cloudwatch" {
  driver = "aws-cloudwatch"
  config = { aws_region = "eu-west-1" }
}

# The keys come from DD_API_KEY and DD_APP_KEY.
apm "datadog" {
  driver = "datadog"
  config = { site = "datadoghq.eu" }
}

apm "influxdb" {
  driver = "influxdb"
  config = {
    address  = "http://127.0.0.1:8086"
    database = "telegraf"
  }
}

# With no credentials, these two take the machine's own identity.
target "azure-vmss" {
  driver = "azure-vmss"
  config = { subscription_id = "00000000-0000-0000-0000-000000000000" }
}

target "gce-mig" {
  driver = "gce-mig"
}
