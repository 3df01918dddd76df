"""Verifies a DSSE envelope with securesystemslib, and prints its payload: verify_dsse.py KEY.pem ENVELOPE.json"""

import json
import sys
from pathlib import Path

from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

key_file, envelope_file = map(Path, sys.argv[1:])
fields = json.loads(envelope_file.read_text())
key = SSlibKey.from_crypto(load_pem_public_key(key_file.read_bytes()), keyid=fields["signatures"][0]["keyid"])
envelope = Envelope.from_dict(fields)
envelope.verify([key], 1)
print(envelope.payload.decode())
