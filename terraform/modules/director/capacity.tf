# One calculation for instances, connections and the size of the fleet.

locals {
  # The director's pool, and what Cloud SQL and a person with psql keep for themselves.
  connections_per_instance = 21
  reserved_connections     = 8

  # During a deploy, two revisions run at once.
  max_instances = floor((var.database_connections - local.reserved_connections) / (2 * local.connections_per_instance))

  # Cloud Run's largest. The director queues requests itself, and keeps room for heartbeats and fences.
  concurrency = 1000

  # Cloud Run passes 800 HTTP/1 requests a second to one instance, and an agent calls every 5 seconds. Cloud Run adds
  # instances for load and not for that limit, so only one is counted on.
  largest_fleet = 800 * 5

  cell_role = join(",", concat(
    [for cell, email in var.cell_accounts : "${email}=${cell}"],
    [for fleet in var.cell_fleets : "${fleet.account}=${fleet.project}/${fleet.base_instance_name}"],
  ))
}
