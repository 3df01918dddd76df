moved {
  from = google_project_iam_member.grant
  to   = module.service.google_project_iam_member.grant
}

moved {
  from = google_storage_bucket_iam_member.grant
  to   = module.service.google_storage_bucket_iam_member.grant
}

moved {
  from = google_secret_manager_secret_iam_member.grant
  to   = module.service.google_secret_manager_secret_iam_member.grant
}

moved {
  from = google_artifact_registry_repository_iam_member.grant
  to   = module.service.google_artifact_registry_repository_iam_member.grant
}

moved {
  from = google_service_account_iam_member.grant
  to   = module.service.google_service_account_iam_member.grant
}
