project = "example-project"

cells = {
  cell-1 = { zone = "us-central1-a", host = "cell-1.relay.example.com" }
  cell-2 = { zone = "us-central1-b", host = "cell-2.relay.example.com" }
  cell-3 = { zone = "us-central1-c", host = "cell-3.relay.example.com" }
}

# To fence a cell, add its id here in a reviewed commit, then run the fence workflow.
relay_gce_fenced_cells = []
