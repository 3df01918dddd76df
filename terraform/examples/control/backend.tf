# Not the cells' bucket: the broker can write every object there, and this state decides what the broker may do.
terraform {
  backend "gcs" {
    bucket = "example-control-state"
    prefix = "control"
  }
}
