output "operator_settings" {
  description = "For each operator, the lines for their shell's profile."
  value = {
    for label, account in module.director.operator_accounts :
    label => "export CELLFENCE_BROKER_URL=${module.broker.url} CELLFENCE_DIRECTOR_URL=${module.director.url} CELLFENCE_IMPERSONATE=${account}"
  }
}

output "director_url" {
  description = "Where agents find the director."
  value       = module.director.url
}

output "export_evidence_key" {
  description = "The command that writes the key that verifies evidence to evidence.pub."
  value       = module.broker.export_evidence_key
}

output "accounts" {
  description = "The accounts to which you may need to grant something: broker, monitor and workspaces."
  value = {
    broker     = module.broker.accounts.broker
    monitor    = module.director.monitor_account
    workspaces = one(module.workspaces[*].accounts.workspaces)
  }
}
