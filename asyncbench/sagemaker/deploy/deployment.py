"""Creates one deployment: its copies in S3, its endpoint, and the models that fill its GPU."""

import time
from typing import Any

from asyncbench.core.errors import Note, StartError
from asyncbench.core.plan import Plan
from asyncbench.outputs.prompts import Prompts
from asyncbench.planning.planner import PlannedSpec
from asyncbench.results.extras import Extras, GpuFitExtras
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.deploy import endpoints, gpu
from asyncbench.sagemaker.deploy.copies import Copies
from asyncbench.sagemaker.deploy.manifest import Manifest, Resource
from asyncbench.sagemaker.errors import AwsError
from asyncbench.sagemaker.hosting import Hosting
from asyncbench.sagemaker.names import S3Path, unique_name
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec
from asyncbench.spec.sections import Deploy
from asyncbench.wire.failures import masked


def deploy_section(spec: Spec) -> Deploy:
    """[deploy], with its variables expanded."""
    assert spec.deploy
    return Environment().section("deploy", spec.deploy, spec.base_dir)


class Deployment:
    def __init__(self, aws: Aws, account: str | None, spec: Spec, prompts: Prompts) -> None:
        self.aws, self._prompts = aws, prompts
        self.section = deploy_section(spec)
        self.name = unique_name(spec.name)
        self.manifest = Manifest(self.name, aws.region, aws.profile, account)
        self.hosting = Hosting.of(self.section)
        self.in_service = False
        self.creation_s = 0.0  # how long its endpoint took to come into service
        self.copies: Copies | None = None
        self._fit: GpuFitExtras | None = None

    @property
    def has_endpoint(self) -> bool:
        return Resource("endpoint", self.name) in self.manifest.standing

    async def prepare(self, plan: Plan) -> None:
        """Creates whatever the plan needs and is missing. If it raises, a teardown is still due."""
        names = plan.drawn_models
        try:
            if not self.in_service:
                await self._find_prefix()
            if self.copies:
                await self._make_copies(self.copies, names)
            if not self.in_service:
                began = time.monotonic()
                self.hosting = await endpoints.create_endpoint(
                    self.aws, self.manifest, self.section, self._prompts
                )
                self.creation_s = time.monotonic() - began
                idle = await self.usage() if self.section.metrics_model else None
                if self.section.fit_gpu_memory:
                    self._fit = await self._fill_gpu(plan, names, idle)
                self.in_service = True
        except AwsError as error:
            # AWS quotes what it refuses, the container's variables included.
            error.text = masked(error.text, plan.secrets)
            raise error from None
        except endpoints.EndpointFailed as error:
            raise endpoints.EndpointFailed(masked(str(error), plan.secrets)) from None

    def fit_overrides(self, planned: PlannedSpec) -> dict[str, Any]:
        """The overrides that limit a spec to the models that fit on the GPU."""
        models = planned.spec.models
        if not self._fit or not models:
            return {}
        changes: dict[str, Any] = {"models.count": self._fit["count"]}
        weights = models.weights
        if not models.pattern:
            changes = {"models.names": [load["model"] for load in self._fit["loads"]]}
            if models.file and models.pick != "zipf":
                weights = list(planned.plan.mix.weights or ())
        if weights:
            changes["models.weights"] = weights[: self._fit["count"]]
        return changes

    async def usage(self) -> gpu.UsageReading:
        if not self.section.metrics_model:
            raise StartError("There is no metrics model to read. Add metrics_model to [deploy].")
        model = S3Path.parse(self.section.metrics_model).file_name
        return await gpu.read_usage(self.aws, self.name, model)

    def extras(self) -> Extras:
        extras = Extras(deploy=self.hosting.as_extras(self.name, self.manifest.region))
        if self._fit:
            extras["gpu_fit"] = self._fit
        return extras

    def warnings(self) -> list[Note]:
        notes = self.copies.warnings() if self.copies else []
        if not (fit := self._fit):
            return notes
        if fit["limited_by"] == "load_failed":
            message = f"The GPU fill stopped at {fit['count']} copies. {fit['failure']}"
            notes.append(Note("fit_load_failed", message))
        elif fit["limited_by"] == "cap":
            message = (
                f"All {fit['cap']} copies fit. Raise models.count to find how many more would."
            )
            notes.append(Note("fit_reached_cap", message))
        if self.section.instance_count > 1:
            message = (
                "SageMaker spreads copies over the instances, and each reading is of just one, so "
                "the count that fits is rough. Fill the GPU with instance_count = 1."
            )
            notes.append(Note("fit_on_several_instances", message))
        return notes

    async def _find_prefix(self) -> None:
        section = self.section
        prefix = S3Path.parse(section.model_data or "") if section.multi_model else None
        if section.model:
            model = await endpoints.existing_model(self.aws, section.model)
            prefix = endpoints.models_prefix(model)
        if section.copies_of or section.metrics_model:
            if not prefix:
                raise StartError(
                    f"The model {section.model} is not multi-model, so nothing can be copied "
                    "into it. Remove copies_of and metrics_model, or name another model."
                )
            self.copies = Copies(self.aws, self.manifest, prefix)

    async def _make_copies(self, copies: Copies, names: tuple[str, ...]) -> None:
        section = self.section
        if section.copies_of:
            await copies.find_existing(S3Path.parse(section.copies_of), names)
        if section.metrics_model:
            source = S3Path.parse(section.metrics_model)
            await copies.find_existing(source, [source.file_name])
            await copies.make(source, [source.file_name])
        if section.copies_of and not section.fit_gpu_memory and (missing := copies.missing(names)):
            self._prompts.say(f"Copying {section.copies_of} to {len(missing):,} names")
            await copies.make(S3Path.parse(section.copies_of), missing)

    async def _fill_gpu(
        self, plan: Plan, names: tuple[str, ...], idle: gpu.UsageReading | None
    ) -> GpuFitExtras:
        """Copies and loads one model after another, until the GPU is full or a load fails."""
        share = self.section.fit_gpu_memory
        assert self.copies and self.section.copies_of and share
        call = gpu.sample_call(plan)
        cap = len(names)
        fit = GpuFitExtras(
            count=0, idle=idle, share=share, cap=cap, limited_by="cap", failure=None, loads=[]
        )
        for name in names:
            await self.copies.make(S3Path.parse(self.section.copies_of), [name])
            started = time.perf_counter()
            try:
                await gpu.invoke_model(self.aws, self.name, name, call)
            except AwsError as error:
                # These say nothing of the GPU, so they must not pass for its limit.
                if error.status is None or error.is_denied or error.is_bad_credentials:
                    raise
                if not fit["loads"]:
                    raise StartError(f"Not even one copy would load. {name}: {error}") from error
                fit.update({"limited_by": "load_failed", "failure": f"{name}: {error}"})
                break
            load_ms = round((time.perf_counter() - started) * 1000, 3)
            reading = await self.usage()
            fit["loads"].append({"model": name, "load_ms": load_ms, **reading})
            fit["count"] += 1
            self._prompts.say(
                f"Loaded {name} in {load_ms / 1000:,.1f} s; "
                f"GPU memory is {reading['gpu_memory_percent']:.1f}% full"
            )
            if gpu.is_full(reading, fit["count"], share):
                fit["limited_by"] = "gpu_memory"
                break
        self._prompts.say(f"Copies that fit: {fit['count']}")
        return fit
