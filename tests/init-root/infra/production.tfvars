pool_zones   = ["us-central1-b", "us-central1-c"]
switched_off = []
