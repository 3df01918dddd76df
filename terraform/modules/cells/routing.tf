# Nothing here reads the fence set. A fenced cell keeps its backend and route, so that its clients get an error and
# never reach another cell.

# For the balancer, which should stop sending to a cell within ten seconds.
resource "google_compute_health_check" "balancing" {
  project = var.project
  name    = "${var.name}-balancing"

  http_health_check {
    port         = var.port
    request_path = var.health_check_path
  }
}

resource "google_compute_backend_service" "cell" {
  for_each = var.cells

  project                         = var.project
  name                            = "${var.name}-${each.key}"
  protocol                        = "HTTP"
  port_name                       = "http"
  load_balancing_scheme           = "EXTERNAL_MANAGED"
  health_checks                   = [google_compute_health_check.balancing.id]
  connection_draining_timeout_sec = var.draining_timeout_seconds

  backend {
    group = local.instance_groups[each.key]
  }
}

# A URL map needs a default. This one has no backends, so an unknown host reaches no cell.
resource "google_compute_backend_service" "unknown_host" {
  project               = var.project
  name                  = "${var.name}-unknown-host"
  protocol              = "HTTP"
  load_balancing_scheme = "EXTERNAL_MANAGED"
}

resource "google_compute_url_map" "cells" {
  project         = var.project
  name            = "${var.name}-cells"
  default_service = google_compute_backend_service.unknown_host.id

  dynamic "host_rule" {
    for_each = var.cells

    content {
      hosts        = [host_rule.value.host]
      path_matcher = host_rule.key
    }
  }

  dynamic "path_matcher" {
    for_each = var.cells

    content {
      name            = path_matcher.key
      default_service = google_compute_backend_service.cell[path_matcher.key].id
    }
  }
}
