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
  description = "By label, each workflow's file name, a further condition on its token, and its account if that is not the label."
  type        = map(object({ file = string, when = string, account = optional(string) }))
}

variable "accounts" {
  description = "For each identity, its service account's full name."
  type        = map(string)
}

variable "role" {
  description = "The role that lets a workflow become its account."
  type        = string
}
