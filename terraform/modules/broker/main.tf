data "google_project" "this" {
  project_id = var.project
}

locals {
  service = "${var.name}-broker"
  bucket  = "${var.project}-${var.name}-broker"
  url     = "https://${local.service}-${data.google_project.this.number}.${var.region}.run.app"

  settings = {
    CELLFENCE_BUCKET                     = google_storage_bucket.broker.name
    CELLFENCE_DIRECTOR_URL               = var.director_url
    CELLFENCE_GITHUB_ISSUER              = var.github.issuer
    CELLFENCE_GITHUB_REPOSITORY_ID       = var.github.repository_id
    CELLFENCE_GITHUB_WORKFLOW_REF        = local.workflow_refs.requester
    CELLFENCE_GITHUB_DOCTOR_WORKFLOW_REF = local.workflow_refs.doctor
    CELLFENCE_GITHUB_ENVIRONMENT         = var.github.environment
  }
}

# Saved plans hold variable values in clear, so a deleted one must be gone.
resource "google_storage_bucket" "broker" {
  project                     = var.project
  name                        = local.bucket
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  force_destroy               = !var.deletion_protection

  versioning {
    enabled = false
  }

  soft_delete_policy {
    retention_duration_seconds = 0
  }

  # Never the lease: its counter must not start again.
  lifecycle_rule {
    condition {
      age            = 7
      matches_prefix = ["plans/", "errors/"]
    }

    action {
      type = "Delete"
    }
  }
}

# Apart from the released images, so that the deployer can replace neither its own base nor the director.
resource "google_artifact_registry_repository" "broker" {
  project       = var.project
  location      = var.region
  repository_id = local.service
  format        = "DOCKER"
  description   = "Baked broker images, one for each merged commit"

  cleanup_policies {
    id     = "delete-old"
    action = "DELETE"

    condition {
      older_than = "2592000s"
    }
  }

  cleanup_policies {
    id     = "keep-newest"
    action = "KEEP"

    most_recent_versions {
      keep_count = 20
    }
  }
}

resource "google_cloud_run_v2_service" "broker" {
  project             = var.project
  name                = local.service
  location            = var.region
  deletion_protection = var.deletion_protection

  # GitHub's runners come from the internet, so IAM is the door.
  ingress              = "INGRESS_TRAFFIC_ALL"
  invoker_iam_disabled = false

  template {
    service_account       = google_service_account.this["broker"].email
    execution_environment = "EXECUTION_ENVIRONMENT_GEN2"

    # A poll lasts 20 s. The work is detached from it.
    timeout = "120s"

    scaling {
      min_instance_count = 1
      max_instance_count = 2
    }

    containers {
      image = var.base_image

      resources {
        limits = { cpu = "1", memory = var.memory }
        # Terraform runs between requests too.
        cpu_idle          = false
        startup_cpu_boost = true
      }

      # Not /readyz: a broker that is not ready must still start, to tell its caller why.
      startup_probe {
        period_seconds    = 2
        timeout_seconds   = 1
        failure_threshold = 30

        http_get {
          path = "/healthz"
        }
      }

      dynamic "env" {
        for_each = local.settings

        content {
          name  = env.key
          value = env.value
        }
      }
    }
  }

  # The deploy workflow owns the image, and gcloud signs its work in the other two.
  lifecycle {
    ignore_changes = [template[0].containers[0].image, client, client_version]
  }
}
