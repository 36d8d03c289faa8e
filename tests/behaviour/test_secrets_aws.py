"""The proxy signs AWS requests again. The mock checks each signature with botocore's signer and the real key."""

import hashlib
import io
import json
import re
import sys
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support.servers import PINS, Handler, serving

KEY_ID, KEY, TOKEN = "MADEUPKEYID", "made/up+real-key-0123456789", "made/up+real-token=="
ENV = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": KEY}
AUTHORIZATION = r"AWS4-HMAC-SHA256 Credential=(\w+)/\d+/(.+)/(.+)/aws4_request, SignedHeaders=(.+), Signature=(\w+)"
CURL = 'curl -sS --aws-sigv4 aws:amz:eu-west-1:sts -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY"'


def unchunked(body):
    stream, whole = io.BytesIO(body), b""
    while size := int(stream.readline(), 16):
        whole += stream.read(size)
        stream.readline()
    return whole


class Aws(Handler):
    def is_signed(self, body):
        match = re.fullmatch(AUTHORIZATION, self.headers["Authorization"] or "")
        if not match or match[1] not in self.server.accounts:
            return False
        key_id, region, service, names, signature = match.groups()
        key, token = self.server.accounts[key_id]
        needed = {"host", *(name.lower() for name in self.headers if name.lower().startswith("x-amz-"))}
        stated = self.headers["X-Amz-Content-Sha256"] or ""
        if token != self.headers["X-Amz-Security-Token"] or not needed <= set(names.split(";")):
            return False
        if len(stated) == 64 and stated != hashlib.sha256(body).hexdigest():
            return False
        url = urlsplit(self.path)
        headers = {name: self.headers[name] for name in names.split(";")}
        query = parse_qsl(url.query, keep_blank_values=True)
        request = AWSRequest(self.command, self.server.url(url.path), headers, body, query)
        request.context["timestamp"] = self.headers["X-Amz-Date"]
        signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(Credentials(key_id, key), service, region)
        return signature == signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)

    def dispatch(self):
        body = b"".join(self.body_pieces())
        is_signed = self.is_signed(body)
        self.server.requests.append((is_signed, f"{self.path}\n{self.headers}\n{body[:1000]!r}"))
        path = unquote(urlsplit(self.path).path)
        if not is_signed:
            self.reply(b"<Error><Code>SignatureDoesNotMatch</Code></Error>", 403)
        elif path == "/echo":
            self.reply(str(self.headers).encode())
        elif self.command == "PUT":
            self.server.files[path] = unchunked(body) if self.headers["X-Amz-Trailer"] else body
            self.reply(b"")
        elif path == "/bucket":
            self.reply(b"<ListBucketResult><KeyCount>7</KeyCount></ListBucketResult>")
        else:
            self.reply(self.server.files.get(path, b"{}"))


@pytest.fixture
def aws(authority):
    with serving(authority, Aws) as server:
        server.accounts = {KEY_ID: (KEY, None)}
        yield server


def signing(cordon, aws, **more):
    secret = {"env": "AWS_SECRET_ACCESS_KEY", "hosts": [aws.host()], "inject": "aws-sigv4"} | more
    path = cordon.write(cordon.root / "policy.json", json.dumps({"secrets": [secret]}))
    return [*PINS, "--upstream-ca", aws.authority.path, "--policy", path]


def verdicts(aws):
    assert not any(KEY in text for _, text in aws.requests)
    return [is_signed for is_signed, _ in aws.requests]


BOTO3 = """
import io, os, sys, boto3
from botocore.config import Config

def client(service, **s3):
    config = Config(s3={"addressing_style": "path", **s3}, retries={"total_max_attempts": 1})
    return boto3.client(service, "eu-west-1", endpoint_url=sys.argv[1], config=config)

s3, key, data = client("s3"), "a b/../ü+%41//~(c)*=&.txt", bytes(range(256)) * 8000
s3.put_object(Bucket="bucket", Key=key, Body=data, Metadata={"note": "two  spaces"})
s3.download_fileobj("bucket", key, copy := io.BytesIO())
assert copy.getvalue() == data
assert s3.list_objects_v2(Bucket="bucket", Prefix=key, StartAfter="", Delimiter="/")["KeyCount"] == 7
client("dynamodb").put_item(TableName="table", Item={"text": {"S": "é" * 100000}})
client("lambda").get_function(FunctionName="arn:aws:lambda:eu-west-1:123456789012:function:f", Qualifier="$LATEST")
print(os.environ)
"""


def test_boto3_works_with_placeholders_and_the_mock_accepts_only_the_real_key(plain, aws):
    aws.accounts = {KEY_ID: (KEY, TOKEN)}
    python = ["--read", sys.prefix, "--read", sys.base_prefix, "--", sys.executable, "-c", BOTO3, aws.url("")]
    env = ENV | {"AWS_SESSION_TOKEN": TOKEN}
    done = plain.run(*signing(plain, aws), "-e", "AWS_SESSION_TOKEN", *python, env=env)
    assert done.returncode == 0, done.stderr
    assert verdicts(aws) == [True] * 6
    assert "AWS_SESSION_TOKEN" in done.stdout and "real-" not in done.stdout and KEY_ID not in done.stdout

    wrong = env | {"AWS_SECRET_ACCESS_KEY": "another-made-up-key"}
    assert "SignatureDoesNotMatch" in plain.run(*signing(plain, aws), "-c", f"{CURL} {aws.url()}", env=wrong).stdout


def test_a_signing_key_is_never_sent_and_signs_only_for_its_hosts(cordon, aws):
    line = f"""
        {CURL} -d Action=GetCallerIdentity {aws.url()}
        {CURL} {aws.url(name="other.test")}
        curl -sS -H "Key: $AWS_SECRET_ACCESS_KEY" -d "$AWS_SECRET_ACCESS_KEY" {aws.url("/$AWS_SECRET_ACCESS_KEY")}
    """
    done = cordon.run(*signing(cordon, aws), "--allow", "GET " + aws.host("other.test"), "-c", line, env=ENV)
    assert verdicts(aws) == [True, False, False], done.stderr
    assert [KEY_ID in text for _, text in aws.requests] == [True, False, False]


def test_credentials_from_a_command_are_refreshed_and_no_echo_shows_them(plain, aws):
    aws.accounts = {"SECOND": (KEY + "2", TOKEN + "2")}
    first = {"Version": 1, "AccessKeyId": "FIRST", "SecretAccessKey": KEY + "1"}
    second = {"Version": 1, "AccessKeyId": "SECOND", "SecretAccessKey": KEY + "2", "SessionToken": TOKEN + "2"}
    files = [plain.write(plain.home / each["AccessKeyId"], json.dumps(each, indent=2)) for each in [first, second]]
    command = ["sh", "-c", 'cat "$0"; cp "$1" "$0"', *map(str, files)]
    done = plain.run(*signing(plain, aws, command=command, refresh="0.000001s"), "-c", f"{CURL} {aws.url('/echo')}")
    assert verdicts(aws) == [True], done.stderr
    assert "Signature=hidden" in done.stdout and "real-" not in done.stdout


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ('curl -sS "URL?X-Amz-Credential=$AWS_ACCESS_KEY_ID&X-Amz-Signature=0"', "presigned URL"),
        ('curl -sS -H "Authorization: AWS $AWS_ACCESS_KEY_ID:0" URL', "signature version"),
        ('curl -sS -H "Authorization: AWS4-HMAC-SHA256 Credential=$AWS_ACCESS_KEY_ID" URL', "malformed"),
        (f"{CURL} -H 'X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD' -d a URL", "each chunk"),
    ],
)
def test_a_request_that_cannot_be_signed_again_is_refused_with_its_cause(plain, aws, request_, cause):
    done = plain.run(*signing(plain, aws), "-c", request_.replace("URL", aws.url()) + "; false", env=ENV)
    assert cause in done.stdout and "could not be signed again" in done.stderr, done.stderr
    assert aws.requests == []


def test_a_body_that_is_too_long_to_hash_is_refused(plain, aws):
    line = f"head -c 70M /dev/zero | {CURL} --data-binary @- {aws.url()}; {CURL} -d a {aws.url()}"
    done = plain.run(*signing(plain, aws), "-c", line, env=ENV)
    assert "more than 64 MiB" in done.stdout and verdicts(aws) == [True], done.stderr


def test_a_missing_key_id_is_named(plain, aws):
    done = plain.run(*signing(plain, aws), "--", "true", env={"AWS_SECRET_ACCESS_KEY": KEY})
    assert done.returncode == 125 and "AWS_ACCESS_KEY_ID is not set" in done.stderr
