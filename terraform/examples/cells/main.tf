terraform {
  required_version = ">= 1.11"

  required_providers {
    google = {
      source  = "registry.terraform.io/hashicorp/google"
      version = ">= 6.49, < 8.0"
    }
  }
}

provider "google" {
  project = var.project
}

module "cells" {
  source = "../../modules/cells"

  project                 = var.project
  cells                   = var.cells
  relay_gce_fenced_cells  = var.relay_gce_fenced_cells
  create_service_accounts = var.create_service_accounts
  startup_script          = var.startup_script
  metadata                = { join-token = var.join_token }
}

output "cells" {
  description = "Each cell's desired size, origin and resources."
  value       = module.cells.cells
}

output "fenced_cells" {
  description = "The fence set, sorted."
  value       = module.cells.fenced_cells
}

output "url_map" {
  description = "The URL map to put behind your HTTPS proxy."
  value       = module.cells.url_map
}
