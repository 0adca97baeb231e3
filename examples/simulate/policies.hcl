# Three ways to hold utilisation at 80%, to compare with `tidewright simulate`.

scaling "plain" {
  enabled = true
  min     = 2
  max     = 100

  policy {
    evaluation_interval = "1m"
    cooldown            = "5m"

    check "cpu" {
      source = "prometheus"
      query  = "avg(node_cpu_percent)"
      strategy "target-value" {
        target = 80
      }
    }

    target "aws-asg" {
      aws_asg_name = "plain"
      node_class   = "worker"
    }
  }
}

scaling "stabilized" {
  enabled = true
  min     = 2
  max     = 100

  policy {
    evaluation_interval = "1m"
    cooldown            = "5m"

    scale_in_stabilization = "15m"

    check "cpu" {
      source = "prometheus"
      query  = "avg(node_cpu_percent)"
      strategy "target-value" {
        target = 80
      }
    }

    target "aws-asg" {
      aws_asg_name = "stabilized"
      node_class   = "worker"
    }
  }
}

scaling "forecast" {
  enabled = true
  min     = 2
  max     = 100

  policy {
    evaluation_interval = "1m"
    cooldown            = "5m"

    check "cpu" {
      source       = "prometheus"
      query        = "avg(node_cpu_percent)"
      query_window = "360h"
      strategy "forecast" {
        target    = 80
        lead_time = "15m"
      }
    }

    target "aws-asg" {
      aws_asg_name = "forecast"
      node_class   = "worker"
    }
  }
}
