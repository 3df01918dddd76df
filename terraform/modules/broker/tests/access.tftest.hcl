mock_provider "google" {
  mock_data "google_project" {
    defaults = { number = "123" }
  }

  mock_resource "google_iam_workload_identity_pool" {
    defaults = { name = "POOL" }
  }
}

override_resource {
  target = google_service_account.this["broker"]
  values = { email = "broker@control.iam.gserviceaccount.com", name = "projects/control/serviceAccounts/broker@control.iam.gserviceaccount.com" }
}

override_resource {
  target = google_service_account.this["requester"]
  values = { email = "requester@control.iam.gserviceaccount.com", name = "projects/control/serviceAccounts/requester@control.iam.gserviceaccount.com" }
}

override_resource {
  target = google_service_account.this["doctor"]
  values = { email = "doctor@control.iam.gserviceaccount.com", name = "projects/control/serviceAccounts/doctor@control.iam.gserviceaccount.com" }
}

override_resource {
  target = google_service_account.this["deployer"]
  values = { email = "deployer@control.iam.gserviceaccount.com", name = "projects/control/serviceAccounts/deployer@control.iam.gserviceaccount.com" }
}

variables {
  project              = "control"
  region               = "us-east1"
  base_image           = "us-docker.pkg.dev/control/released/broker-base@sha256:1111111111111111111111111111111111111111111111111111111111111111"
  director_url         = "https://director.example.com"
  github               = { repository = "org/infra", repository_id = "42" }
  cell_projects        = ["cells"]
  state_buckets        = { cells-state = "cells" }
  remote_state_buckets = { network-state = "network" }
  variable_secrets     = ["projects/cells/secrets/join-token"]
}

run "the_roles_hold_the_access_table" {
  assert {
    condition = {
      for grant in flatten([for scope, grants in local.grants : [for it in grants : merge(it, { scope = scope })]]) :
      "${grant.identity} ${grant.scope}" => toset(grant.permissions)
      } == merge([
        for identity, entry in jsondecode(file("../../access.json")).identities : {
          for scope, permissions in merge(entry.permissions, try(entry.outside_sandbox, {})) :
          "${identity} ${scope}" => toset(permissions)
          if !contains(["director_service", "database_project", "database_secret"], scope) && identity != "workspaces" && !startswith(scope, "workspaces_")
        }
    ]...)
    error_message = "Every row of access.json that is not another module's must be granted here, and no other."
  }

  assert {
    condition = toset(concat(
      [for it in google_project_iam_member.grant : "${it.member} ${it.role} ${it.project}"],
      [for it in google_storage_bucket_iam_member.grant : "${it.member} ${it.role} ${it.bucket}"],
      [for it in google_secret_manager_secret_iam_member.grant : "${it.member} ${it.role} ${it.secret_id}"],
      [for it in google_artifact_registry_repository_iam_member.grant : "${it.member} ${it.role} ${it.location}/${it.repository}"],
      [for it in google_service_account_iam_member.grant : "${it.member} ${it.role} ${basename(it.service_account_id)}"],
      )) == toset([for row in [
        ["broker", "cells/roles/cellfence_broker_project cells"],
        ["broker", "cells/roles/cellfence_broker_state_bucket cells-state"],
        ["broker", "cells/roles/cellfence_broker_variable_secret join-token"],
        ["broker", "network/roles/cellfence_broker_remote_state_bucket network-state"],
        ["broker", "control/roles/cellfence_broker_broker_bucket control-cellfence-broker"],
        ["deployer", "control/roles/cellfence_deployer_control_project control"],
        ["deployer", "control/roles/cellfence_deployer_base_images us/released"],
        ["deployer", "control/roles/cellfence_deployer_broker_images us-east1/cellfence-broker"],
        ["deployer", "control/roles/cellfence_deployer_broker_account broker@control.iam.gserviceaccount.com"],
    ] : "serviceAccount:${row[0]}@control.iam.gserviceaccount.com projects/${row[1]}"])
    error_message = "A role is bound to the wrong account or resource."
  }

  # A test cannot list a module's resources, so it reads the source for bindings that the assertions above miss.
  # Terraform wants every condition to mention the module, hence the length.
  assert {
    condition = length(local.grants) > 0 && toset(flatten([
      for name in setunion(fileset(".", "*.tf"), fileset(".", "../{access,baked-service,github-trust}/*.tf")) : regexall("(?m)^(?:module \"\\w+\"|resource \"\\w+_(?:iam_(?:member|binding|policy)|acl|access_control|key)\" \".+\")", file(name))
      ])) == toset([
      "module \"access\"",
      "module \"github\"",
      "module \"service\"",
      "resource \"google_artifact_registry_repository_iam_member\" \"grant\"",
      "resource \"google_cloud_run_v2_service_iam_policy\" \"this\"",
      "resource \"google_project_iam_member\" \"grant\"",
      "resource \"google_secret_manager_secret_iam_member\" \"grant\"",
      "resource \"google_service_account_iam_member\" \"grant\"",
      "resource \"google_service_account_iam_member\" \"workflow\"",
      "resource \"google_storage_bucket_iam_member\" \"grant\"",
    ])
    error_message = "Access is granted outside access.json."
  }
}

run "the_fence_and_doctor_workflows_can_only_invoke" {
  assert {
    condition = toset(flatten([
      for grants in local.grants : [for it in grants : it.permissions if contains(["requester", "doctor"], it.identity)]
    ])) == toset(["run.routes.invoke"])
    error_message = "The fence and doctor workflows must have no Compute, storage, token or other permission."
  }
}

run "nobody_has_a_power_that_the_threat_model_lacks" {
  assert {
    condition = toset(flatten([
      for grants in local.grants : [
        for it in grants : [for permission in it.permissions : "${it.identity} ${permission}" if !can(regex("\\.(get|list)$", permission)) || it.identity != "broker"]
      ]
      ])) == toset([
      "broker compute.instanceGroupManagers.update",
      "broker secretmanager.versions.access",
      "broker storage.objects.create",
      "broker storage.objects.delete",
      "deployer artifactregistry.repositories.downloadArtifacts",
      "deployer artifactregistry.repositories.uploadArtifacts",
      "deployer iam.serviceAccounts.actAs",
      "deployer run.operations.get",
      "deployer run.services.get",
      "deployer run.services.update",
      "doctor run.routes.invoke",
      "requester run.routes.invoke",
    ])
    error_message = "Somebody's powers changed. Bring docs/threat-model.md up to date, and then this list."
  }
}

run "the_service_has_no_public_invoker" {
  assert {
    condition = !module.service.service.invoker_iam_disabled && toset(flatten([
      for binding in module.service.bindings :
      [for member in binding.members : "${member} ${binding.role}"]
      ])) == toset([
      for identity in ["requester", "doctor", "deployer"] :
      "serviceAccount:${identity}@control.iam.gserviceaccount.com projects/control/roles/cellfence_${identity}_broker_service"
    ])
    error_message = "IAM must guard the broker, and know only the three workflows."
  }
}

run "each_workflow_can_become_only_its_own_account" {
  assert {
    condition = { for it in module.github.bindings : basename(it.service_account_id) => "${it.role} ${it.member}" } == {
      for identity, file in { requester = "fence", doctor = "doctor", deployer = "deploy-broker" } :
      "${identity}@control.iam.gserviceaccount.com" =>
      "roles/iam.workloadIdentityUser principalSet://iam.googleapis.com/POOL/attribute.workflow_ref/org/infra/.github/workflows/${file}.yml@refs/heads/main"
    }
    error_message = "Each account must trust exactly one workflow, and the broker's none."
  }

  assert {
    condition = module.github.provider.attribute_condition == join("", [
      "assertion.repository_id == '42' && assertion.ref == 'refs/heads/main' && (",
      "(assertion.workflow_ref == 'org/infra/.github/workflows/deploy-broker.yml@refs/heads/main' && assertion.event_name in ['push', 'workflow_dispatch']) || ",
      "(assertion.workflow_ref == 'org/infra/.github/workflows/doctor.yml@refs/heads/main' && assertion.event_name in ['schedule', 'workflow_dispatch']) || ",
      "(assertion.workflow_ref == 'org/infra/.github/workflows/fence.yml@refs/heads/main' && assertion.event_name == 'workflow_dispatch' && assertion.environment == 'production'))",
    ])
    error_message = "The provider must pin the repository's id, the ref, and each workflow with its events."
  }
}

run "plans_expire_for_good_and_the_lease_never" {
  assert {
    condition     = toset(one(one(module.service.bucket.lifecycle_rule).condition).matches_prefix) == toset(["plans/", "errors/"])
    error_message = "The one lifecycle rule must match plans/ and errors/ only."
  }

  assert {
    condition = alltrue([
      module.service.bucket.soft_delete_policy[0].retention_duration_seconds == 0,
      !module.service.bucket.versioning[0].enabled,
      module.service.bucket.public_access_prevention == "enforced",
    ])
    error_message = "The bucket must be private and keep nothing that was deleted."
  }
}

run "work_goes_on_between_polls" {
  assert {
    condition = alltrue([
      !module.service.service.template[0].containers[0].resources[0].cpu_idle,
      tonumber(trimsuffix(module.service.service.template[0].timeout, "s")) > 20,
    ])
    error_message = "The broker needs CPU at all times, and a timeout above its 20 s poll."
  }
}

run "an_apply_leaves_the_deployed_image" {
  variables {
    base_image = "us-docker.pkg.dev/control/released/broker-base@sha256:2222222222222222222222222222222222222222222222222222222222222222"
  }

  assert {
    condition     = endswith(module.service.service.template[0].containers[0].image, "1111")
    error_message = "Terraform must not put the bare base image back."
  }
}

run "two_roles_cannot_share_a_workflow" {
  command = plan

  variables {
    github = { repository = "org/infra", repository_id = "42", deploy_workflow = "fence.yml" }
  }

  expect_failures = [var.github]
}

run "a_name_cannot_rewrite_the_condition" {
  command = plan

  variables {
    github = { repository = "org/infra", repository_id = "42", environment = "it's" }
  }

  expect_failures = [var.github]
}
