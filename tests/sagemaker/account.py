"""The user's account in moto: what was there before, and what has been added since."""

import functools
import urllib.request

import botocore.session

from asyncbench.spec.model import Spec

BUCKET = "team-models"
ROLE = "arn:aws:iam::123456789012:role/Serving"
IMAGE = "123456789012.dkr.ecr.us-east-1.amazonaws.com/triton:1"
LOOKALIKE = "asyncbench-by-hand"
OBJECTS = {
    "archives/bert.tar.gz": b"bert",
    "archives/bert-trt.tar.gz": b"bert, compiled",
    "archives/metrics.tar.gz": b"metrics",
    "mme/bert-very-own.tar.gz": b"the user's",
}


@functools.cache
def client(service, url):
    return botocore.session.get_session().create_client(service, endpoint_url=url)


def notebook_spec(**overrides):
    """The multi-model GPU job. Overrides are dotted keys, with __ for the dots."""
    spec = Spec.from_dict(
        {
            "name": "bert_base (pt)",
            "deploy": {
                "image": IMAGE,
                "role": ROLE,
                "model_data": f"s3://{BUCKET}/mme/",
                "multi_model": True,
                "environment": {"HF_TOKEN": "hush-hush"},
                "instance_type": "ml.g4dn.2xlarge",
                "copies_of": f"s3://{BUCKET}/archives/bert.tar.gz",
                "metrics_model": f"s3://{BUCKET}/archives/metrics.tar.gz",
                "fit_gpu_memory": 0.9,
            },
            "request": {"body": "{}"},
            "models": {"pattern": "bert-v{i}.tar.gz", "count": 50},
            "stage": [{"users": 1, "requests": 12}],
        }
    )
    return spec.with_overrides({k.replace("__", "."): v for k, v in overrides.items()})


class Account:
    def __init__(self, url):
        urllib.request.urlopen(urllib.request.Request(f"{url}/moto-api/reset", b"")).close()
        self.s3, self.sagemaker = client("s3", url), client("sagemaker", url)
        self.s3.create_bucket(Bucket=BUCKET)
        for key, body in OBJECTS.items():
            self.s3.put_object(Bucket=BUCKET, Key=key, Body=body)
        self.add_endpoint(LOOKALIKE, InstanceType="ml.m5.large", InitialInstanceCount=2)
        self.remember()

    def add_endpoint(self, name, container=None, **capacity):
        self.sagemaker.create_model(
            ModelName=name, ExecutionRoleArn=ROLE, PrimaryContainer=container or {"Image": IMAGE}
        )
        variant = {"VariantName": "blue", "ModelName": name, **capacity}
        self.sagemaker.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])
        self.sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=name)

    def remember(self):
        self._before = self._everything()

    def added(self):
        """Pairs of kind and name. It fails if anything of the user's has changed."""
        now = self._everything()
        assert {key: now.get(key) for key in self._before} == self._before
        return now.keys() - self._before.keys()

    def _everything(self):
        objects = self.s3.list_objects_v2(Bucket=BUCKET)["Contents"]
        found = {("object", f"s3://{BUCKET}/{each['Key']}"): each["ETag"] for each in objects}
        for kind in ("endpoint", "endpoint-config", "model"):
            word = kind.title().replace("-", "")
            listed = getattr(self.sagemaker, f"list_{kind.replace('-', '_')}s")()[f"{word}s"]
            found |= {(kind, each[f"{word}Name"]): "there" for each in listed}
        return found
