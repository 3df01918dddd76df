# A root that knows nothing of the cells module, with one group in each style. Its names are the sandbox's.

terraform {
  required_providers {
    google = { source = "registry.terraform.io/hashicorp/google" }
  }

  backend "gcs" {
    bucket = "cellfence-sandbox-state"
    prefix = "cells"
  }
}

provider "google" {
  project = "cellfence-sandbox"
}

variable "switched_off" {
  type    = list(string)
  default = []
}

variable "pool_zones" {
  type = list(string)
}

resource "google_compute_instance_template" "relay" {
  name         = "relay"
  machine_type = "e2-small"
  region       = "us-central1"

  disk {
    source_image = "projects/debian-cloud/global/images/family/debian-13"
  }

  network_interface {
    network = "default"
  }
}

resource "google_compute_instance_group_manager" "oldest" {
  name               = "relay-cell-1"
  zone               = "us-central1-a"
  base_instance_name = "relay-cell-1"
  target_size        = contains(var.switched_off, "cell-1") ? 0 : 1

  version {
    instance_template = google_compute_instance_template.relay.self_link
  }
}

resource "google_compute_instance_group_manager" "pool" {
  count = length(var.pool_zones)

  name               = "relay-cell-${count.index + 2}"
  zone               = var.pool_zones[count.index]
  base_instance_name = "relay-cell-${count.index + 2}"
  target_size        = contains(var.switched_off, format("cell-%d", count.index + 2)) ? 0 : 1

  version {
    instance_template = google_compute_instance_template.relay.self_link
  }
}

module "edge" {
  source = "./edge"

  off   = var.switched_off
  sites = { cell-4 = { zone = "us-central1-f", template = google_compute_instance_template.relay.self_link } }
}

locals {
  groups = {
    cell-1 = google_compute_instance_group_manager.oldest.instance_group
    cell-2 = google_compute_instance_group_manager.pool[0].instance_group
    cell-3 = google_compute_instance_group_manager.pool[1].instance_group
    cell-4 = module.edge.groups["cell-4"]
  }
}

resource "google_compute_backend_service" "front" {
  for_each = local.groups

  name = "relay-${each.key}"

  backend {
    group = each.value
  }
}

resource "google_compute_backend_service" "nowhere" {
  name = "relay-nowhere"
}

resource "google_compute_url_map" "front" {
  name            = "relay-cells"
  default_service = google_compute_backend_service.nowhere.id

  dynamic "host_rule" {
    for_each = local.groups

    content {
      hosts        = ["${host_rule.key}.relay.example.com"]
      path_matcher = host_rule.key
    }
  }

  dynamic "path_matcher" {
    for_each = local.groups

    content {
      name            = path_matcher.key
      default_service = google_compute_backend_service.front[path_matcher.key].id
    }
  }
}
