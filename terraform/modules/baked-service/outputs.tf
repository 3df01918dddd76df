output "service" {
  description = "The Cloud Run service."
  value       = google_cloud_run_v2_service.this
}

output "bindings" {
  description = "Its whole IAM policy."
  value       = jsondecode(google_cloud_run_v2_service_iam_policy.this.policy_data).bindings
}

output "bucket" {
  description = "The private bucket."
  value       = google_storage_bucket.this
}

output "repository" {
  description = "The repository of baked images."
  value       = google_artifact_registry_repository.this.repository_id
}
