output "url" {
  description = "The broker's URL."
  value       = local.url
}

output "accounts" {
  description = "The emails of the broker, requester, doctor and deployer."
  value       = { for identity, account in google_service_account.this : identity => account.email }
}

output "bucket" {
  description = "The private bucket with the lease, saved plans and Terraform's error output."
  value       = module.service.bucket.name
}

output "github_variables" {
  description = "The repository variables that the workflows read. None is a secret."
  value = {
    CELLFENCE_BROKER_URL                 = local.url
    CELLFENCE_WORKLOAD_IDENTITY_PROVIDER = module.github.provider.name
    CELLFENCE_SERVICE_ACCOUNT            = google_service_account.this["requester"].email
    CELLFENCE_DOCTOR_SERVICE_ACCOUNT     = google_service_account.this["doctor"].email
    CELLFENCE_DEPLOYER_SERVICE_ACCOUNT   = google_service_account.this["deployer"].email
    CELLFENCE_BROKER_SERVICE             = "projects/${var.project}/locations/${var.region}/services/${local.service}"
    CELLFENCE_BROKER_BASE_IMAGE          = var.base_image
    CELLFENCE_BROKER_IMAGE               = "${var.region}-docker.pkg.dev/${var.project}/${local.service}/broker"
  }
}
