terraform {
  required_version = ">= 1.11"

  required_providers {
    google = {
      # In full, so that Terraform and OpenTofu resolve the same provider.
      source  = "registry.terraform.io/hashicorp/google"
      version = ">= 6.49, < 8.0"
    }
  }
}
