module "github" {
  source = "../github-trust"

  project  = var.project
  name     = var.name
  github   = var.github
  accounts = { for identity, account in google_service_account.this : identity => account.name }
  role     = module.access.role_to_become_an_identity

  workflows = {
    requester = {
      file = var.github.fence_workflow
      when = "assertion.event_name == 'workflow_dispatch' && assertion.environment == '${var.github.environment}'"
    }
    doctor = {
      file = var.github.doctor_workflow
      when = "assertion.event_name in ['schedule', 'workflow_dispatch']"
    }
    status = {
      account = "observer"
      file    = var.github.status_workflow
      when    = "assertion.event_name in ['schedule', 'workflow_dispatch']"
    }
    propose = {
      account = "observer"
      file    = var.github.propose_workflow
      when    = "assertion.event_name == 'workflow_dispatch'"
    }
    deployer = {
      file = var.github.deploy_workflow
      when = "assertion.event_name in ['push', 'workflow_dispatch']"
    }
  }
}
