# The key that signs evidence. Its private half never leaves Cloud KMS.

locals {
  evidence_key_version = "${google_kms_crypto_key.evidence.id}/cryptoKeyVersions/${var.evidence_key_version}"
}

resource "google_kms_key_ring" "this" {
  project  = var.project
  name     = var.name
  location = var.region
}

resource "google_kms_crypto_key" "evidence" {
  name     = "evidence"
  key_ring = google_kms_key_ring.this.id
  purpose  = "ASYMMETRIC_SIGN"

  version_template {
    algorithm = "EC_SIGN_P256_SHA256"
  }

  # A destroyed version no longer gives its public key, which an auditor may need years later.
  lifecycle {
    prevent_destroy = true
  }
}
