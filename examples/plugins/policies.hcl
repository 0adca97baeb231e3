# A worker for every ten messages, and none for an empty queue.
scaling "order-workers" {
  enabled = true
  min     = 0
  max     = 30

  policy {
    check "backlog" {
      source = "aws-sqs"
      query  = "orders"
      strategy "target-value" {
        metric = "total"
        target = 10
      }
    }

    target "nomad-target" {
      Job   = "orders"
      Group = "workers"
    }
  }
}

# A copy for every 600 requests a minute.
scaling "shop" {
  enabled = true
  min     = 2
  max     = 20

  policy {
    check "requests" {
      source = "aws-cloudwatch"
      query = jsonencode({
        namespace  = "AWS/ApplicationELB"
        metric     = "RequestCount"
        statistic  = "Sum"
        dimensions = { LoadBalancer = "app/shop/0123456789abcdef" }
      })
      strategy "target-value" {
        metric = "total"
        target = 600
      }
    }

    target "nomad-target" {
      Job   = "shop"
      Group = "web"
    }
  }
}

scaling "azure-workers" {
  enabled = true
  min     = 1
  max     = 20

  policy {
    check "cpu" {
      source       = "datadog"
      query        = "avg:system.cpu.user{pool:azure-workers}"
      query_window = "5m"
      strategy "target-value" {
        target = 70
      }
    }

    target "azure-vmss" {
      resource_group = "nomad"
      vm_scale_set   = "workers"
      node_class     = "azure-worker"
      node_purge     = true
    }
  }
}

scaling "gce-workers" {
  enabled = true
  min     = 1
  max     = 20

  policy {
    check "memory" {
      source = "influxdb"
      query  = "SELECT mean(used_percent) FROM mem WHERE pool = 'gce-workers' AND time > now() - 5m"
      strategy "target-value" {
        target = 70
      }
    }

    target "gce-mig" {
      project    = "my-project"
      region     = "europe-west1"
      mig_name   = "workers"
      node_class = "gce-worker"
      node_purge = true
    }
  }
}
