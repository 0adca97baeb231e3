# Keeps CPU and memory at or under 70%, and adds nodes at once for work that cannot be placed.
scaling "workers" {
  enabled = true
  min     = 1
  max     = 20

  policy {
    cooldown               = "5m"
    cooldown_on_scale_up   = "1m"
    scale_in_stabilization = "10m"

    check "cpu" {
      query = "percentage-allocated_cpu"
      strategy "target-value" {
        target = 70
      }
    }

    check "memory" {
      query = "percentage-allocated_memory"
      strategy "target-value" {
        target = 70
      }
    }

    check "fit" {
      query           = "required_nodes"
      bypass_cooldown = true
      strategy "pass-through" {}
    }

    target "aws-asg" {
      aws_asg_name           = "workers"
      node_class             = "worker"
      node_selector_strategy = "cheapest_to_move"
      node_purge             = true
    }
  }
}
