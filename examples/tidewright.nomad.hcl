# Runs two copies of the agent on separate hosts, off the pool that they scale. One leads, and the other stands by.
# They reach Nomad through the Task API's socket, with their workload identity.
#
# Give the API a token, without which it takes a pause only on loopback:
#
#   nomad var put nomad/jobs/tidewright api_token=...
#
# With ACLs on, give that identity its rights:
#
#   nomad acl policy apply -namespace default -job tidewright tidewright nomad-acl.hcl
#
# Nomad 1.6 lets no workload identity drain a node. There, or wherever you prefer a token, store one with the same
# policy, and the agent takes it up without a restart:
#
#   nomad var put -force nomad/jobs/tidewright api_token=... token=...
#
# On Nomad 1.6 with ACLs off there are no tokens, so set nomad_address.

variable "command" {
  description = "The agent's executable on each client, with its plugins beside it"
  default     = "/usr/local/bin/tidewright"
}

variable "copies" {
  description = "With more than one, a standby takes over from a leader that fails"
  type        = number
  default     = 2
}

variable "scaled_classes" {
  description = "The node classes that it scales, and so must not run on"
  type        = list(string)
  default     = ["worker"]
}

variable "node_pool" {
  description = "The node pool to run in; if you scale a whole one, name another here"
  default     = "default"
}

variable "driver" {
  default = "exec"
}

variable "nomad_address" {
  description = "Nomad's HTTP address, to use in place of the Task API and the workload identity"
  default     = ""
}

variable "namespaces" {
  description = "The namespaces whose jobs' policies it runs"
  type        = list(string)
  default     = ["*"]
}

variable "config" {
  description = "More of the agent's config, such as its apm and target blocks"
  default     = ""
}

variable "policies" {
  description = "The text of a policy file"
  default     = ""
}

locals {
  nomad_address = var.nomad_address == "" ? "unix://$${NOMAD_SECRETS_DIR}/api.sock" : var.nomad_address
}

job "tidewright" {
  node_pool = var.node_pool

  group "agent" {
    count = var.copies

    constraint {
      distinct_hosts = true
    }

    dynamic "constraint" {
      for_each = var.scaled_classes
      content {
        attribute = "${node.class}"
        operator  = "!="
        value     = constraint.value
      }
    }

    # One copy runs throughout an update.
    update {
      max_parallel = 1
    }

    network {
      port "http" {}
    }

    # Keeps history, pauses and cooldowns across updates.
    ephemeral_disk {
      sticky = true
    }

    service {
      name     = "tidewright"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/v1/health"
        interval = "10s"
        timeout  = "2s"
      }
    }

    task "agent" {
      driver       = var.driver
      kill_timeout = "15s"

      identity {
        env = var.nomad_address == ""
      }

      config {
        command = var.command
        args = concat([
          "agent",
          "-config=${NOMAD_SECRETS_DIR}/agent.hcl",
          "-config=${NOMAD_SECRETS_DIR}/token.hcl",
          "-policy-dir=${NOMAD_TASK_DIR}/policies",
          "-data-dir=${NOMAD_ALLOC_DIR}/data",
          "-nomad-address=${local.nomad_address}",
          "-high-availability-enabled=${var.copies > 1}",
          "-http-bind-address=${NOMAD_IP_http}",
          "-http-bind-port=${NOMAD_PORT_http}",
        ], formatlist("-nomad-namespace=%s", var.namespaces))
      }

      template {
        destination   = "secrets/agent.hcl"
        data          = "${var.config}\n"
        change_mode   = "signal"
        change_signal = "SIGHUP"
      }

      template {
        destination   = "secrets/token.hcl"
        change_mode   = "signal"
        change_signal = "SIGHUP"
        data          = <<-EOT
          {{ range nomadVarList "nomad/jobs/tidewright" }}{{ with nomadVar .Path }}
          nomad { token = "{{ .token }}" }
          http { auth_token = "{{ .api_token }}" }
          {{ end }}{{ end }}
        EOT
      }

      # The agent sees changes to its policy directory by itself.
      template {
        destination = "local/policies/policies.hcl"
        data        = "${var.policies}\n"
        change_mode = "noop"
      }

      resources {
        cpu    = 50
        memory = 128
      }
    }
  }
}
