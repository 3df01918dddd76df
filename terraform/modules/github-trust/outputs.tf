output "workflow_refs" {
  description = "By label, each workflow as GitHub's tokens name it."
  value       = local.workflow_refs
}

output "provider" {
  description = "The Workload Identity provider."
  value       = google_iam_workload_identity_pool_provider.github
}

output "bindings" {
  description = "Who may become each account."
  value       = google_service_account_iam_member.workflow
}
