# An agent config for a pool on AWS. Nomad's address and token come from NOMAD_ADDR and NOMAD_TOKEN.

data_dir = "data"

policy {
  dir = "policies"
}

telemetry {
  prometheus_metrics = true
  disable_hostname   = true
}

apm "prometheus" {
  driver = "prometheus"
  config = {
    address = "http://127.0.0.1:9090"
  }
}

target "aws-asg" {
  driver = "aws-asg"
  config = {
    aws_region = "us-east-1"
  }
}
