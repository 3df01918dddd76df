variable "project" {
  description = "The project that holds the pool."
  type        = string
}

variable "name" {
  description = "The pool's id."
  type        = string
}

variable "github" {
  description = "The one repository and branch that are trusted. The caller validates them."
  type        = object({ repository = string, repository_id = string, branch = string, issuer = string })
}

variable "workflows" {
  description = "For each identity, its workflow's file name and a further condition on the token."
  type        = map(object({ file = string, when = string }))
}

variable "accounts" {
  description = "For each identity, its service account's full name."
  type        = map(string)
}

variable "role" {
  description = "The role that lets a workflow become its account."
  type        = string
}
