"""A real OpenSSH server and moto's S3, on loopback. No client is left to look for keys or hosts of its own."""

import getpass
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.support import free_port, program, running


@pytest.fixture(scope="package", autouse=True)
def no_aws():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="package")
def sshd(tmp_path_factory):
    server, folder, port = program("sshd", "openssh-server"), tmp_path_factory.mktemp("sshd"), free_port()
    for name, kind in (("host", "ed25519"), ("host2", "ecdsa"), ("user", "ed25519")):
        subprocess.run([program("ssh-keygen"), "-q", "-t", kind, "-N", "", "-f", folder / name], check=True)
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # As root, it does not start without this empty folder.
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nHostKey {folder}/host2\nPidFile none\n"
        f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
        "Subsystem sftp internal-sftp\nForceCommand internal-sftp\nDisableForwarding yes\n"
    )
    with running([server, "-D", "-f", folder / "config", "-E", folder / "log"], port):
        yield SimpleNamespace(folder=folder, port=port)


@pytest.fixture(scope="package")
def moto(no_aws):
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    url = f"http://127.0.0.1:{port}"
    yield url, boto3.client("s3", "us-east-1", endpoint_url=url, aws_access_key_id="dummy", aws_secret_access_key="x")
    server.stop()


@pytest.fixture
def sftp(sshd, tmp_path):
    (folder := tmp_path / "served").mkdir()
    account = {
        "username": getpass.getuser(),
        "key_file": str(sshd.folder / "user"),
        "host_key": (sshd.folder / "host.pub").read_text().strip(),
    }

    def stored():
        return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    return SimpleNamespace(root=f"sftp://127.0.0.1:{sshd.port}{folder}", account=account, stored=stored, folder=folder)


@pytest.fixture
def s3(moto):
    (url, client), bucket = moto, f"b{os.urandom(6).hex()}"
    client.create_bucket(Bucket=bucket)
    account = {"access_key_id": "dummy", "secret_access_key": "dummy-secret-1", "endpoint_url": url}

    def stored():
        keys = [each["Key"] for each in client.list_objects_v2(Bucket=bucket).get("Contents", ())]
        files = {key.removeprefix("in/"): client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}
        unfinished = client.list_multipart_uploads(Bucket=bucket).get("Uploads", ())
        return files | {each["UploadId"]: b"" for each in unfinished}

    return SimpleNamespace(root=f"s3://{bucket}/in", account=account, stored=stored)


@pytest.fixture(params=["s3", "sftp"])
def remote(request):
    return request.getfixturevalue(request.param)
