output "cells" {
  description = "Each cell's desired size, origin and resources. For a regional cell, `zone` is the first of `zones`."
  value = {
    for id, cell in var.cells : id => {
      fenced          = local.sizes[id] == 0
      size            = local.sizes[id]
      zone            = local.zones[id][0]
      zones           = local.zones[id]
      origin          = "https://${cell.host}"
      group           = local.groups[id]
      instance_group  = local.instance_groups[id]
      backend_service = google_compute_backend_service.cell[id].self_link
      service_account = local.service_accounts[id]
    }
  }
}

output "fenced_cells" {
  description = "The fence set, sorted."
  value       = sort(var.relay_gce_fenced_cells)
}

output "service_accounts" {
  description = "Each cell's service account, for the director's cell role and for your own grants."
  value       = local.service_accounts
  depends_on  = [google_service_account.cell, google_service_account.shared]
}

output "url_map" {
  description = "The URL map to put behind your HTTPS proxy."
  value       = google_compute_url_map.cells.self_link
}

output "fleet" {
  description = "If the cells share an account, their entry for the director's cell_fleets."
  value = !var.share_service_account ? null : {
    account            = values(local.service_accounts)[0]
    project            = var.project
    base_instance_name = "${var.name}-{cell}"
  }
}
