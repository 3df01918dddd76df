# Which GitHub workflow may become which account.

locals {
  ref = "refs/heads/${var.github.branch}"

  workflows = {
    requester = {
      file = var.github.fence_workflow
      when = "assertion.event_name == 'workflow_dispatch' && assertion.environment == '${var.github.environment}'"
    }
    doctor = {
      file = var.github.doctor_workflow
      when = "assertion.event_name in ['schedule', 'workflow_dispatch']"
    }
    deployer = {
      file = var.github.deploy_workflow
      when = "assertion.event_name in ['push', 'workflow_dispatch']"
    }
  }

  workflow_refs = {
    for identity, workflow in local.workflows :
    identity => "${var.github.repository}/.github/workflows/${workflow.file}@${local.ref}"
  }

  one_of_the_workflows = join(" || ", [
    for identity, workflow in local.workflows :
    "(assertion.workflow_ref == '${local.workflow_refs[identity]}' && ${workflow.when})"
  ])
}

# Bindings name the pool and not the provider, so this pool must never get a second one.
resource "google_iam_workload_identity_pool" "github" {
  project                   = var.project
  workload_identity_pool_id = var.name
  display_name              = "${var.name} workflows"
}

resource "google_iam_workload_identity_pool_provider" "github" {
  project                            = var.project
  workload_identity_pool_id          = google_iam_workload_identity_pool.github.workload_identity_pool_id
  workload_identity_pool_provider_id = "github"

  # The id, because a name passes to whoever takes it after a rename.
  attribute_condition = "assertion.repository_id == '${var.github.repository_id}' && assertion.ref == '${local.ref}' && (${local.one_of_the_workflows})"

  attribute_mapping = {
    # GitHub's own subject can pass Google's limit of 127 bytes. This one leads from an audit log to the run.
    "google.subject"         = "'repository:' + assertion.repository_id + ':run:' + assertion.run_id"
    "attribute.workflow_ref" = "assertion.workflow_ref"
  }

  oidc {
    issuer_uri = var.github.issuer
  }
}

resource "google_service_account_iam_member" "workflow" {
  for_each = local.workflow_refs

  service_account_id = google_service_account.this[each.key].name
  role               = module.access.role_to_become_an_identity
  member             = "principalSet://iam.googleapis.com/${google_iam_workload_identity_pool.github.name}/attribute.workflow_ref/${each.value}"
}
