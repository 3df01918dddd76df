"""Drives the stand-ins for Storage, Compute and KMS with Google's own clients, after a fence of cell-2.

Usage: google_clients.py URLS TOKEN, with what `cellfence-sandbox urls` and `token admin` print.
"""

import base64
import hashlib
import io
import json
import sys
from typing import Any

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from discovery import mismatches, schemas_of
from google.api_core.exceptions import BadRequest, PreconditionFailed
from google.cloud import storage
from google.oauth2.credentials import Credentials
from googleapiclient.discovery import build

URLS: dict[str, str] = json.loads(sys.argv[1])
CREDENTIALS = Credentials(sys.argv[2])
KEY = "projects/cellfence-sandbox/locations/us-central1/keyRings/fence/cryptoKeys/evidence/cryptoKeyVersions/1"


def documented(api: str, schema: str, answer: dict[str, Any]) -> dict[str, Any]:
    found = list(mismatches(schemas_of(api), {"$ref": schema}, answer, schema))
    assert not found, found
    return answer


def client(api: str, endpoint: str) -> Any:
    return build(api, "v1", credentials=CREDENTIALS, static_discovery=True, client_options={"api_endpoint": endpoint})


def refused(error: type[Exception], call: Any) -> bool:
    try:
        call()
    except error:
        return True
    return False


def drive_storage() -> None:
    options = {"api_endpoint": URLS["storage"]}
    bucket = storage.Client(URLS["project"], CREDENTIALS, client_options=options).bucket(URLS["state_bucket"])
    content = bytes(range(256)) * 2100
    for name, checksum, chunk in [("crc", "crc32c", None), ("md5", "md5", None), ("chunked", "crc32c", 256 * 1024)]:
        blob = bucket.blob(f"clients/{name}", chunk_size=chunk)
        with_size = {} if chunk else {"size": len(content)}
        blob.upload_from_file(io.BytesIO(content), checksum=checksum, if_generation_match=0, **with_size)
        assert blob.md5_hash == base64.b64encode(hashlib.md5(content).digest()).decode()
        assert blob.download_as_bytes(checksum=checksum) == content
    assert bucket.blob("clients/crc").download_as_bytes(start=3, end=5) == content[3:6]
    assert refused(PreconditionFailed, lambda: bucket.blob("clients/crc").upload_from_string("x", if_generation_match=0))
    wrong = bucket.blob("clients/wrong")
    wrong.crc32c = "AAAAAA=="
    assert refused(BadRequest, lambda: wrong.upload_from_string("x", checksum=None))
    pages = bucket.list_blobs(prefix="clients/", page_size=2).pages
    assert [len(list(page)) for page in pages] == [2, 1]

    listed = client("storage", f"{URLS['storage']}/storage/v1/").objects().list(bucket=bucket.name).execute()
    state = next(it for it in documented("storage.v1", "Objects", listed)["items"] if it["name"].endswith(".tfstate"))
    assert state["contentType"] != "application/octet-stream", "the gate dropped the state's content type"


def drive_compute() -> None:
    compute = client("compute", f"{URLS['compute']}/compute/v1/")
    where = {"project": URLS["project"], "zone": "us-central1-b"}
    group = {**where, "instanceGroupManager": "relay-cell-2"}
    groups = compute.instanceGroupManagers()
    assert documented("compute.v1", "InstanceGroupManager", groups.get(**group).execute())["targetSize"] == 0
    started = documented("compute.v1", "Operation", groups.resize(**group, size=1).execute())
    documented("compute.v1", "Operation", compute.zoneOperations().get(**where, operation=started["name"]).execute())
    request, names = compute.zoneOperations().list(**where, maxResults=1), []
    while request is not None:
        page = documented("compute.v1", "OperationList", request.execute())
        assert len(page.get("items", [])) <= 1
        names += [it["name"] for it in page.get("items", [])]
        request = compute.zoneOperations().list_next(request, page)
    assert len(set(names)) == len(names) >= 2 and started["name"] in names, names


def drive_kms() -> None:
    versions = client("cloudkms", f"{URLS['kms']}/").projects().locations().keyRings().cryptoKeys().cryptoKeyVersions()
    pem = documented("cloudkms.v1", "PublicKey", versions.getPublicKey(name=KEY).execute())["pem"]
    body = {"digest": {"sha256": base64.b64encode(hashlib.sha256(b"statement").digest()).decode()}}
    signed = documented("cloudkms.v1", "AsymmetricSignResponse", versions.asymmetricSign(name=KEY, body=body).execute())
    key = serialization.load_pem_public_key(pem.encode())
    key.verify(base64.b64decode(signed["signature"]), b"statement", ec.ECDSA(hashes.SHA256()))


drive_storage()
drive_compute()
drive_kms()
