terraform {
  required_providers {
    google = { source = "registry.terraform.io/hashicorp/google" }
  }
}

variable "off" {
  type = list(string)
}

variable "sites" {
  type = map(object({ zone = string, template = string }))
}

locals {
  wanted = { for id, site in var.sites : id => contains(var.off, id) ? 0 : 1 }
}

resource "google_compute_instance_group_manager" "site" {
  for_each = var.sites

  name               = "relay-${each.key}"
  zone               = each.value.zone
  base_instance_name = "relay-${each.key}"
  target_size        = local.wanted[each.key]

  version {
    instance_template = each.value.template
  }
}

output "groups" {
  value = { for id, group in google_compute_instance_group_manager.site : id => group.instance_group }
}
