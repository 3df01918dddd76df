output "grants" {
  description = "For each scope, the bindings to make."
  value = {
    for scope in keys(var.resources) : scope => {
      for grant in local.grants : "${grant.account} on ${scope} ${grant.resource}" => {
        identity    = grant.identity
        resource    = grant.resource
        project     = grant.project
        member      = "serviceAccount:${var.accounts[grant.identity][grant.account]}"
        role        = "projects/${grant.project}/roles/${google_project_iam_custom_role.role[grant.role].role_id}"
        permissions = google_project_iam_custom_role.role[grant.role].permissions
      } if grant.scope == scope
    }
  }
}

output "role_to_become_an_identity" {
  description = "What a workflow or a person holds on the one service account that is theirs."
  value       = local.file.role_to_become_an_identity
}

output "role_to_read_errors" {
  description = "What a person holds on the objects with Terraform's own error text."
  value       = local.file.role_to_read_errors
}
