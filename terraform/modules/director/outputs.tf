output "url" {
  description = "The director's URL, which is also the audience of the ID tokens that it accepts."
  value       = local.url
}

output "monitor_account" {
  description = "The account to run dashboards and alerts as."
  value       = google_service_account.this["monitor"].email
}

output "operator_accounts" {
  description = "Each operator's account, by label."
  value       = { for label, account in google_service_account.operator : label => account.email }
}

output "largest_fleet" {
  description = "How many cells with an agent this director can hear."
  value       = local.largest_fleet
}
