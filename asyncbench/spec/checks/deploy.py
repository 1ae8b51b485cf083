"""Checks the keys of [deploy] against one another, and against the rest of the spec."""

from asyncbench.spec import sections
from asyncbench.spec.checks.aws_settings import aws_setting_problems
from asyncbench.spec.checks.checker import Checker
from asyncbench.spec.problems import show
from asyncbench.spec.sections import Deploy, SpecRoot

_MULTI_MODEL_ONLY = ("copies_of", "metrics_model", "fit_gpu_memory")


def check_deploy(spec: SpecRoot, deploy: Deploy, check: Checker) -> None:
    if spec.target:
        existing = ("endpoint", "url", "variant", "inference_component")
        check.unused("target", spec.target, existing, "a spec without [deploy]")
    for key, models in spec.model_tables.items():
        check.unused(key, models, ("send_as",), "a spec without [deploy]")
        if deploy.fit_gpu_memory and key != "models":
            message = "is set, but deploy.fit_gpu_memory decides which models are called"
            check.add(key, message, "use [models] alone")
    _model(deploy, check)
    _hosting(deploy, check)
    check.unused("report", spec.report, ("instances",), "a spec without [deploy]")
    check.problems.found += aws_setting_problems(deploy)
    if deploy.copies_of and not spec.model_tables and check.is_whole(""):
        check.add("deploy.copies_of", "needs [models] to name the copies", "add pattern and count")
    needs = {"copies_of", "metrics_model"}.difference(deploy.given("copies_of", "metrics_model"))
    if deploy.fit_gpu_memory and needs:
        missing = " and ".join(sorted(needs))
        check.missing("deploy", f"has fit_gpu_memory, which needs {missing}", f"add {missing}")
    for key in deploy.given("copies_of", "metrics_model"):
        if (uri := getattr(deploy, key)).endswith("/"):
            check.add(f"deploy.{key}", f"is {show(uri)}, a prefix", "name the .tar.gz itself")


def _model(deploy: Deploy, check: Checker) -> None:
    if deploy.model:
        purpose = "a new model, and model names an existing one"
        check.unused("deploy", deploy, sections.NEW_MODEL, purpose)
        return
    if not deploy.image and "ModelPackageName" not in (deploy.container or {}):
        check.missing("deploy", "has no model", "name an existing model, or give image and role")
        return
    if not deploy.role:
        check.missing("deploy", "has an image but no role", "add the execution role's ARN as role")
    if not deploy.multi_model:
        if check.is_whole("deploy"):
            check.unused("deploy", deploy, _MULTI_MODEL_ONLY, "multi_model = true")
    elif not (deploy.model_data or "").endswith(("/", "}")):
        fix = 'set model_data to a prefix that ends in a slash, such as "s3://bucket/models/"'
        check.missing("deploy", "is multi-model, but model_data is not an S3 prefix", fix)


def _hosting(deploy: Deploy, check: Checker) -> None:
    hosting = check.one_of("deploy", deploy, ("instance_type", "memory_mb"))
    if "InstancePools" in (deploy.variant or {}):
        for key in hosting:
            message = f"takes the place of {key}, and both are set"
            check.add("deploy.variant.InstancePools", message, "remove one of the two")
        hosting = hosting or ["instance_type"]
    if not hosting:
        check.missing("deploy", "has nothing to run on", "give instance_type, or memory_mb")
    elif hosting == ["instance_type"]:
        check.unused("deploy", deploy, sections.SERVERLESS, "a serverless endpoint (memory_mb)")
    elif hosting == ["memory_mb"]:
        keys = (*sections.ON_INSTANCES, "multi_model", *_MULTI_MODEL_ONLY)
        check.unused("deploy", deploy, keys, "instances, and memory_mb makes this serverless")
        if (deploy.provisioned_concurrency or 0) > (deploy.max_concurrency or 0):
            message = "has provisioned_concurrency above max_concurrency"
            check.missing("deploy", message, "set max_concurrency at least as high")
