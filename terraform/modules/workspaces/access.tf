# The accounts, and the resources that each scope of access.json stands for. No permission is named here.

locals {
  base_repository = regex("^(?P<location>.+)-docker\\.pkg\\.dev/(?P<project>[^/]+)/(?P<name>[^/]+)/", var.base_image)
  grants          = module.access.grants
}

resource "google_service_account" "this" {
  for_each = { workspaces = "workspaces", reconciler = "reconciler", deployer = "ws-deployer" }

  project      = var.project
  account_id   = "${var.name}-${each.value}"
  display_name = "${var.name} ${each.value}"
}

module "access" {
  source = "../access"

  name     = local.prefix
  accounts = { for identity, account in google_service_account.this : identity => { (identity) = account.email } }

  resources = {
    control_project        = { (var.project) = var.project }
    state_bucket           = var.state_buckets
    workspace_account      = { for email in var.workspace_accounts : email => regex("@([^.]+)", email)[0] }
    variable_secret        = { for secret in var.variable_secrets : secret => split("/", secret)[1] }
    base_images            = { (local.base_repository.name) = local.base_repository.project }
    workspaces_images      = { (local.service) = var.project }
    workspaces_bucket      = { (local.bucket) = var.project }
    workspaces_own_account = { workspaces = var.project }
    workspaces_service     = { (local.service) = var.project }
  }
}

resource "google_project_iam_member" "grant" {
  for_each = local.grants.control_project

  project = each.value.resource
  role    = each.value.role
  member  = each.value.member
}

resource "google_storage_bucket_iam_member" "grant" {
  for_each = merge(local.grants.state_bucket, local.grants.workspaces_bucket)

  bucket = each.value.resource
  role   = each.value.role
  member = each.value.member

  depends_on = [module.service.bucket]
}

resource "google_secret_manager_secret_iam_member" "grant" {
  for_each = local.grants.variable_secret

  project   = each.value.project
  secret_id = basename(each.value.resource)
  role      = each.value.role
  member    = each.value.member
}

resource "google_artifact_registry_repository_iam_member" "grant" {
  for_each = merge(local.grants.base_images, local.grants.workspaces_images)

  project    = each.value.project
  location   = contains(keys(local.grants.base_images), each.key) ? local.base_repository.location : var.region
  repository = each.value.resource
  role       = each.value.role
  member     = each.value.member

  depends_on = [module.service.repository]
}

resource "google_service_account_iam_member" "grant" {
  for_each = local.grants.workspaces_own_account

  service_account_id = google_service_account.this["workspaces"].name
  role               = each.value.role
  member             = each.value.member
}

resource "google_service_account_iam_member" "workspace" {
  for_each = local.grants.workspace_account

  service_account_id = "projects/${each.value.project}/serviceAccounts/${each.value.resource}"
  role               = each.value.role
  member             = each.value.member
}
