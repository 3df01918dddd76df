# The accounts, and the resources that each scope of access.json stands for. No permission is named here.

locals {
  base_repository = regex("^(?P<location>.+)-docker\\.pkg\\.dev/(?P<project>[^/]+)/(?P<name>[^/]+)/", var.base_image)
  grants          = module.access.grants
}

resource "google_service_account" "this" {
  for_each = toset(["broker", "requester", "doctor", "observer", "deployer"])

  project      = var.project
  account_id   = "${var.name}-${each.key}"
  display_name = "${var.name} ${each.key}"
}

module "access" {
  source = "../access"

  name = var.name

  accounts = merge(
    { for identity, account in google_service_account.this : identity => { (identity) = account.email } },
    { operator = { for label, email in var.operators : "operator ${label}" => email } },
  )

  resources = {
    project             = { for project in var.cell_projects : project => project }
    control_project     = { (var.project) = var.project }
    state_bucket        = var.state_buckets
    remote_state_bucket = var.remote_state_buckets
    variable_secret     = { for secret in var.variable_secrets : secret => split("/", secret)[1] }
    base_images         = { (local.base_repository.name) = local.base_repository.project }
    broker_images       = { (local.service) = var.project }
    broker_bucket       = { (local.bucket) = var.project }
    evidence_key        = { evidence = var.project }
    broker_account      = { broker = var.project }
    broker_service      = { (local.service) = var.project }
  }
}

resource "google_project_iam_member" "grant" {
  for_each = merge(local.grants.project, local.grants.control_project)

  project = each.value.resource
  role    = each.value.role
  member  = each.value.member
}

resource "google_storage_bucket_iam_member" "grant" {
  for_each = merge(local.grants.state_bucket, local.grants.remote_state_bucket, local.grants.broker_bucket)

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

resource "google_kms_crypto_key_iam_member" "grant" {
  for_each = local.grants.evidence_key

  crypto_key_id = google_kms_crypto_key.evidence.id
  role          = each.value.role
  member        = each.value.member
}

resource "google_artifact_registry_repository_iam_member" "grant" {
  for_each = merge(local.grants.base_images, local.grants.broker_images)

  project    = each.value.project
  location   = contains(keys(local.grants.base_images), each.key) ? local.base_repository.location : var.region
  repository = each.value.resource
  role       = each.value.role
  member     = each.value.member

  depends_on = [module.service.repository]
}

resource "google_service_account_iam_member" "grant" {
  for_each = local.grants.broker_account

  service_account_id = google_service_account.this["broker"].name
  role               = each.value.role
  member             = each.value.member
}
