"""A stateful stand-in for AWS, in front of moto (control plane, S3) and the simulator (runtime).

It adds what moto lacks, checks each JSON call against botocore's service model, and can fail or
interrupt at any call.
"""

import asyncio
import functools
import json
import time
from collections import defaultdict, namedtuple
from dataclasses import dataclass, field
from urllib.parse import unquote

import aiohttp
import botocore.session
from aiohttp import web
from botocore.validate import ParamValidator
from yarl import URL

from tests.sagemaker.account import BUCKET
from tests.sagemaker.fake_metrics import Metrics
from tests.sagemaker.shapes import breaches

SERVICES = {
    "AnyScaleFrontendService": "application-autoscaling",
    "SageMaker": "sagemaker",
    "GraniteServiceVersion20100801": "cloudwatch",
    "AWSPriceListService": "pricing",
    "ServiceQuotasV20190624": "service-quotas",
}
GPU_TOTAL_MIB, GPU_IDLE_MIB = 15109, 165
Logged = namedtuple("Logged", "operation path headers body")


@functools.cache
def service_model(name):
    return botocore.session.get_session().get_service_model(name)


class Refusal(Exception):
    def __init__(self, code, message, status=400):
        self.code, self.message, self.status = code, message, status


@dataclass
class Endpoint:
    variant: dict
    polls_left: int
    failure: str | None
    deleting: bool = False
    loaded: set = field(default_factory=set)
    in_flight: int = 0
    calls: int = 0

    @property
    def serverless(self):
        return self.variant.get("ServerlessConfig", {})


class FakeAws:
    def __init__(self, moto_url):
        self.moto_url = moto_url
        self.simulator = None  # without one, every model answers at once
        self.calls = []  # operation names; the load's own invocations are left out
        self.requests = defaultdict(list)
        self.log = []  # every call, the load's own included
        self.invalid = []
        self.endpoints = {}
        self.most_endpoints = self.most_concurrency = 0
        self.metrics = Metrics()
        self.before = self.after = lambda operation: None  # either may raise Refusal
        self.denied = set()
        self.hanging = set()
        self.creating_polls = 1
        self.failure_of = lambda variant: None
        self.gpus, self.model_mib, self.loads_at_most = 1, 4000, 1000
        self.not_ready_calls = 0
        self.quota = self.endpoints_at_most = 10
        self.instance_quotas = {}
        self.components = {}  # each one's endpoint and status
        self.activities = {}  # of scaling, by resource
        self.prices, self.currency = {}, "USD"
        self.cold_start_s = 0
        self.server_ms = lambda variant: 3.0
        self.starved_below_mb = 0
        self.job_status = None

    async def __aenter__(self):
        self._client = aiohttp.ClientSession(auto_decompress=False)
        self._closing = asyncio.Event()
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._server = web.AppRunner(app, shutdown_timeout=1)
        await self._server.setup()
        await web.TCPSite(self._server, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._server.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        self._closing.set()
        await self._server.cleanup()
        await self._client.close()

    async def _handle(self, request):
        body = await request.read()
        prefix, _, operation = request.headers.get("X-Amz-Target", "").partition(".")
        invocation = request.path.endswith(("/invocations", "/invocations-response-stream"))
        operation = operation or ("InvokeEndpoint" if invocation else _other(request, body))
        self.log.append(Logged(operation, request.path_qs, request.headers, body))
        try:
            if invocation and "botocore" not in request.headers["User-Agent"]:
                return await self._invoke(request, body)
            self.calls.append(operation)
            self.before(operation)
            if operation in self.denied:
                raise Refusal("AccessDeniedException", f"not authorized to {operation}", 403)
            if operation in self.hanging:
                await self._closing.wait()
            if invocation:
                response = await self._invoke(request, body)
            elif prefix:
                response = await self._json_call(request, body, SERVICES[prefix], operation)
            else:
                response = await self._s3_or_sts(request, body, operation)
            self.after(operation)
            return response
        except Refusal as refusal:
            is_sts = operation == "GetCallerIdentity"
            return _error(refusal, as_json=bool(prefix or invocation), is_sts=is_sts)

    async def _forward(self, request, body, to=None):
        url = URL((to or self.moto_url) + request.raw_path, encoded=True)
        async with self._client.request(
            request.method,
            url,
            headers={k: v for k, v in request.headers.items() if k.lower() != "content-length"},
            data=body or None,
            skip_auto_headers=["Content-Type"],
        ) as answer:
            hop_by_hop = ("connection", "transfer-encoding")
            headers = {k: v for k, v in answer.headers.items() if k.lower() not in hop_by_hop}
            return web.Response(status=answer.status, body=await answer.read(), headers=headers)

    async def _is_stored(self, path):
        signed = {
            "Authorization": "AWS4-HMAC-SHA256 Credential=a/20260101/us-east-1/s3/aws4_request"
        }
        async with self._client.head(URL(self.moto_url + path, encoded=True), headers=signed) as it:
            return it.status == 200

    async def _s3_or_sts(self, request, body, operation):
        if request.headers.get("If-None-Match") == "*" and await self._is_stored(request.raw_path):
            raise Refusal("PreconditionFailed", "the object exists", 412)
        self.requests[operation].append(unquote(request.path))
        return await self._forward(request, body)

    async def _json_call(self, request, body, service, operation):
        asked = json.loads(body)
        self.requests[operation].append(asked)
        shape = service_model(service).operation_model(operation).input_shape
        self.invalid += breaches(asked, shape, operation)
        if (
            service != "cloudwatch"
            and (report := ParamValidator().validate(asked, shape)).has_errors()
        ):
            self.invalid.append(report.generate_report())
        own = getattr(self, f"_{operation}", None)
        answer = own and await own(asked, functools.partial(self._forward_json, request, asked))
        if isinstance(answer, dict):
            return web.json_response(answer)
        return await self._forward(request, body) if answer is None else answer

    async def _forward_json(self, request, asked, **changes):
        return await self._forward(request, json.dumps(asked | changes).encode())

    async def _CreateEndpointConfig(self, asked, forward):
        """moto knows only old instance types, and no pools."""
        variants = [
            each if "ServerlessConfig" in each else each | {"InstanceType": "ml.g4dn.xlarge"}
            for each in asked["ProductionVariants"]
        ]
        return await forward(ProductionVariants=variants)

    async def _DescribeEndpointConfig(self, asked, forward):
        answer = await forward()
        for config in self.requests["CreateEndpointConfig"] if answer.status == 200 else ():
            if config["EndpointConfigName"] == asked["EndpointConfigName"]:
                return json.loads(answer.body) | config
        return answer

    async def _DeleteEndpointConfig(self, asked, forward):
        endpoint = self.endpoints.get(asked.get("EndpointConfigName") or asked["ModelName"])
        if endpoint and not endpoint.deleting:
            self.invalid.append(f"{asked} is deleted under its endpoint")

    _DeleteModel = _DeleteEndpointConfig

    async def _DescribeInferenceComponent(self, asked, forward):
        if not (found := self.components.get(asked["InferenceComponentName"])):
            raise Refusal("ValidationException", "Could not find inference component.")
        return dict(zip(("EndpointName", "InferenceComponentStatus"), found, strict=True))

    async def _DescribeScalingActivities(self, asked, forward):
        """An activity to a page."""
        found = self.activities.get(asked.get("ResourceId"), [])
        page = int(asked.get("NextToken", 0))
        more = {"NextToken": str(page + 1)} if found[page + 1 :] else {}
        return {"ScalingActivities": found[page : page + 1], **more}

    async def _ListServiceQuotas(self, asked, forward):
        """A quota to a page, each type's after the same type's for training."""
        quotas = [
            {"QuotaName": f"{name} for {use} usage", "Value": value}
            for name, limit in self.instance_quotas.items()
            for use, value in (("training job", 99), ("endpoint", limit))
        ]
        page = int(asked.get("NextToken", 0))
        more = {"NextToken": str(page + 1)} if quotas[page + 1 :] else {}
        return {"Quotas": quotas[page : page + 1], **more}

    async def _CreateEndpoint(self, asked, forward):
        name = asked["EndpointName"]
        [variant] = next(
            config["ProductionVariants"]
            for config in self.requests["CreateEndpointConfig"]
            if config["EndpointConfigName"] == asked["EndpointConfigName"]
        )
        if name in self.endpoints:
            raise Refusal("ValidationException", f"Cannot create already existing endpoint {name}")
        new = Endpoint(variant, self.creating_polls, self.failure_of(variant))
        every = [new, *self.endpoints.values()]
        concurrency = sum(each.serverless.get("MaxConcurrency", 0) for each in every)
        self.most_concurrency = max(self.most_concurrency, concurrency)
        if concurrency > self.quota or len(every) > self.endpoints_at_most:
            raise Refusal("ResourceLimitExceeded", "The account-level service limit is reached.")
        self.endpoints[name] = new
        self.most_endpoints = max(self.most_endpoints, len(self.endpoints))

    async def _DescribeEndpoint(self, asked, forward):
        endpoint = self.endpoints.get(asked["EndpointName"])
        if endpoint and endpoint.deleting:
            del self.endpoints[asked["EndpointName"]]
            return {**asked, "EndpointStatus": "Deleting"}
        answer = await forward()
        if not endpoint or answer.status != 200:
            return answer
        found = json.loads(answer.body)
        if endpoint.polls_left:
            endpoint.polls_left -= 1
            return found | {"EndpointStatus": "Creating"}
        if endpoint.failure:
            return found | {"EndpointStatus": "Failed", "FailureReason": endpoint.failure}
        if pools := endpoint.variant.get("InstancePools"):  # one in each, and the rest in the first
            counts = [endpoint.variant["InitialInstanceCount"] - len(pools) + 1] + [1] * 4
            found["ProductionVariants"][0]["InstancePools"] = [
                {"InstanceType": pool["InstanceType"], "CurrentInstanceCount": count}
                for pool, count in zip(pools, counts, strict=False)
            ]
        return found

    async def _DeleteEndpoint(self, asked, forward):
        if endpoint := self.endpoints.get(asked["EndpointName"]):
            if endpoint.polls_left:
                endpoint.polls_left -= 1
                raise Refusal("ValidationException", "Cannot update in-progress endpoint.")
            endpoint.deleting = True

    async def _DescribeProcessingJob(self, asked, forward):
        if self.job_status:
            return json.loads((await forward()).body) | {"ProcessingJobStatus": self.job_status}
        return None

    async def _GetMetricData(self, asked, forward):
        return self.metrics.answer(asked)

    async def _GetServiceQuota(self, asked, forward):
        return {"Quota": {"Value": float(self.quota)}}

    async def _GetProducts(self, asked, forward):
        """A product to a page, the wanted one after a dearer use of the same instance."""
        terms = {each["Field"]: each["Value"] for each in asked["Filters"]}
        part = terms.get("instanceName", "ServerlessInf")
        found = [(usage, usd) for usage, usd in self.prices.items() if part in usage]
        page = int(asked.get("NextToken", 0))
        products = [
            {
                "product": {"attributes": {"usagetype": f"USE1-{usage}"}},
                "terms": {
                    "OnDemand": {
                        "a": {"priceDimensions": {"b": {"pricePerUnit": {self.currency: str(usd)}}}}
                    }
                },
            }
            for usage, usd in found[page : page + 1]
        ]
        more = {"NextToken": str(page + 1)} if found[page + 1 :] else {}
        return {"PriceList": [json.dumps(product) for product in products], **more}

    async def _invoke(self, request, body):
        name = request.path.split("/")[2]
        endpoint = self.endpoints.get(name)
        if not endpoint or endpoint.polls_left or endpoint.deleting:
            raise Refusal("ValidationError", f"Endpoint {name} of account 123456789012 not found.")
        model = request.headers.get("X-Amzn-SageMaker-Target-Model")
        if model and model.startswith("metrics"):
            return web.json_response(self._reading(endpoint))
        if model and model not in endpoint.loaded:
            await self._load(endpoint, model)
        if endpoint.serverless.get("MemorySizeInMB", 10**6) < self.starved_below_mb:
            raise Refusal("ModelError", "Request failed due to insufficient memory.", 424)
        if endpoint.in_flight >= endpoint.serverless.get("MaxConcurrency", 10**6):
            raise Refusal("ThrottlingException", None)
        endpoint.in_flight += 1
        endpoint.calls += 1
        try:
            if endpoint.serverless and endpoint.calls == 1 and self.cold_start_s:
                await asyncio.sleep(self.cold_start_s)
                self.metrics.put(name, time.time(), ModelSetupTime=self.cold_start_s * 1e6)
            answer = web.json_response({})
            if self.simulator:
                answer = await self._forward(request, body, self.simulator.url)
        finally:
            endpoint.in_flight -= 1
        self.last_call = time.time()
        microseconds = self.server_ms(endpoint.variant) * 1000
        self.metrics.put(
            name, time.time(), Invocations=1, ModelLatency=microseconds, OverheadLatency=1000
        )
        return answer

    async def _load(self, endpoint, model):
        if not await self._is_stored(f"/{BUCKET}/mme/{model}"):
            raise Refusal("ValidationError", f"Failed to download model data: {model}")
        if self.not_ready_calls:
            self.not_ready_calls -= 1
            raise Refusal("ModelNotReadyException", "The model is loading.", 429)
        if len(endpoint.loaded) >= self.loads_at_most:
            raise Refusal("ModelError", "CUDA out of memory", 424)
        endpoint.loaded.add(model)

    def _reading(self, endpoint):
        used = GPU_IDLE_MIB + len(endpoint.loaded) * self.model_mib / self.gpus
        figures = {
            "gpu_utilization": 40,
            "gpu_memory_utilization": 7,
            "gpu_total_memory": GPU_TOTAL_MIB,
            "gpu_free_memory": GPU_TOTAL_MIB - used,
            "gpu_used_memory": used,
            "cpu_utilization": 30,
            "memory_utilization": 0.25,
        }
        return {"outputs": [{"name": k, "data": [v] * self.gpus} for k, v in figures.items()]}


def _other(request, body):
    if b"Action=GetCallerIdentity" in body[:100]:
        return "GetCallerIdentity"
    if "tagging" in request.query:
        return "GetObjectTagging"
    if "list-type" in request.query:
        return "ListObjectsV2"
    if "x-amz-copy-source" in request.headers:
        return "CopyObject"
    return f"{request.method.title()}Object"


def _error(refusal, *, as_json, is_sts):
    if as_json:
        content = {"__type": refusal.code, "message": refusal.message}
        headers = {"x-amzn-ErrorType": refusal.code}
        return web.json_response(content, status=refusal.status, headers=headers)
    text = f"<Error><Code>{refusal.code}</Code><Message>{refusal.message}</Message></Error>"
    text = f"<ErrorResponse>{text}</ErrorResponse>" if is_sts else text
    return web.Response(status=refusal.status, text=text, content_type="application/xml")
