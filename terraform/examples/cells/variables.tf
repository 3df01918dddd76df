variable "project" {
  description = "The project that holds the cells."
  type        = string
}

variable "cells" {
  description = "The cells by id."
  type        = map(object({ zone = optional(string), zones = optional(list(string)), host = string, size = optional(number) }))
}

variable "relay_gce_fenced_cells" {
  description = "The cells whose group has size zero. Change it only in a reviewed commit."
  type        = set(string)
  default     = []
}

variable "create_service_accounts" {
  description = "Set this to false when another root creates the cells' accounts."
  type        = bool
  default     = true
}

variable "startup_script" {
  description = "What a machine runs when it boots."
  type        = string
  default     = null
}

variable "join_token" {
  description = "A value that the service reads from instance metadata. Like any variable, it ends up in state and plans."
  type        = string
  default     = ""
  sensitive   = true
}
