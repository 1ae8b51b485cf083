"""One endpoint of ours, with its copies, from creation to deletion."""

from dataclasses import asdict
from typing import Any, cast

from asyncbench.core.errors import Note, StartError
from asyncbench.core.plan import Plan
from asyncbench.outputs.prompts import Prompts
from asyncbench.planning.planner import PlannedSpec
from asyncbench.results.extras import Extras, GpuFitExtras
from asyncbench.sagemaker.client import Aws, AwsError
from asyncbench.sagemaker.deploy import endpoints, gpu
from asyncbench.sagemaker.deploy.copies import Copies
from asyncbench.sagemaker.deploy.endpoints import Hosting
from asyncbench.sagemaker.deploy.manifest import Kind, Manifest
from asyncbench.sagemaker.deploy.teardown import ORDER, Leftover, Teardown
from asyncbench.sagemaker.names import S3Path, unique_name
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec
from asyncbench.spec.secrets import MASK
from asyncbench.spec.sections import Deploy


def deploy_section(spec: Spec) -> Deploy:
    """[deploy], with its variables expanded."""
    assert spec.deploy
    return Environment().section("deploy", spec.deploy, spec.base_dir)


class Deployment:
    def __init__(self, aws: Aws, spec: Spec, prompts: Prompts) -> None:
        self.aws, self._prompts = aws, prompts
        self.section = deploy_section(spec)
        self.hosting = Hosting.of(self.section)
        self.name = unique_name(spec.name)
        self.record = Manifest(self.name, aws.region, aws.profile)
        self.in_service = False
        self.leftovers: list[Leftover] = []
        self._copies: Copies | None = None
        self._fit: gpu.Fit | None = None
        self._idle: gpu.Reading | None = None

    async def prepare(self, planned: Plan) -> None:
        """Makes whatever the plan needs and is not there yet. Call `delete` even if this raises."""
        try:
            await self._prepare(planned)
        except AwsError as error:
            # AWS quotes what it refuses, the container's variables included.
            for secret in planned.secrets:
                error.text = error.text.replace(secret, MASK)
            raise error from None

    async def _prepare(self, planned: Plan) -> None:
        section = self.section
        names = planned.metadata.models[: planned.mix.count]
        if not self.in_service:
            self.record.account = await self.aws.account()
            await self._find_prefix()
        if self._copies:
            await self._stock(self._copies, names)
        if not self.in_service:
            await endpoints.create_endpoint(self.aws, self.record, section, self._prompts)
            if section.metrics_model:
                self._idle = await self.usage()
            if section.fit_gpu_memory:
                self._fit = await self._fill(planned, names, section.fit_gpu_memory)
            self.in_service = True

    def fitting(self, planned: PlannedSpec) -> dict[str, Any]:
        """The overrides that keep a spec to the models that fit."""
        spec = planned.spec
        if not self._fit or not spec.models:
            return {}
        count, models = self._fit.count, spec.models
        changes: dict[str, Any] = {"models.count": count}
        weights = models.weights
        if not models.pattern:
            changes = {"models.names": [load["model"] for load in self._fit.loads]}
            if models.file and models.pick != "zipf":
                weights = list(planned.plan.mix.weights or ())
        if weights:
            changes["models.weights"] = weights[:count]
        return changes

    async def usage(self) -> gpu.Reading:
        if not self.section.metrics_model:
            raise StartError("There is no metrics model to read. Add metrics_model to [deploy].")
        model = S3Path.parse(self.section.metrics_model).file_name
        return await gpu.read_usage(self.aws, self.name, model)

    async def delete(self, kinds: tuple[Kind, ...] = ORDER) -> None:
        self.in_service = False
        teardown = Teardown(self.aws, self.record, self._prompts)
        try:
            await teardown.run(kinds)
        finally:
            self.leftovers = teardown.leftovers

    @property
    def lenders(self) -> set[str]:
        return self._copies.lenders if self._copies else set()

    def extras(self) -> Extras:
        """Its part of a result's extras."""
        extras = Extras(deploy=self.hosting.as_extras(self.name, self.record.region))
        if fit := self._fit:
            facts = {"count": fit.count, "idle": self._idle, **asdict(fit)}
            extras["gpu_fit"] = cast(GpuFitExtras, facts)
        return extras

    def notes(self) -> list[Note]:
        notes = self._copies.notes() if self._copies else []
        if not (fit := self._fit):
            return notes
        if fit.limited_by == "load_failed":
            message = f"The GPU fill stopped at {fit.count} copies. {fit.failure}"
            notes.append(Note("fit_load_failed", message))
        elif fit.limited_by == "cap":
            message = f"All {fit.cap} copies fit. Raise models.count to find how many more would."
            notes.append(Note("fit_reached_cap", message))
        if self.hosting.instance_count > 1:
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
            self._copies = Copies(self.aws, self.record, prefix)

    async def _stock(self, copies: Copies, names: tuple[str, ...]) -> None:
        section = self.section
        if section.copies_of:
            await copies.survey(S3Path.parse(section.copies_of), names)
        if section.metrics_model:
            source = S3Path.parse(section.metrics_model)
            await copies.survey(source, [source.file_name])
            await copies.make(source, [source.file_name])
        if section.copies_of and not section.fit_gpu_memory and (missing := copies.missing(names)):
            self._prompts.say(f"Copying {section.copies_of} to {len(missing):,} names")
            await copies.make(S3Path.parse(section.copies_of), missing)

    async def _fill(self, planned: Plan, names: tuple[str, ...], share: float) -> gpu.Fit:
        copies, call = self._copies, gpu.sample_call(planned)
        assert copies and self.section.copies_of
        source = S3Path.parse(self.section.copies_of)
        fit = await gpu.fill_gpu(
            names,
            share,
            copy=lambda name: copies.make(source, [name]),
            load=lambda name: gpu.invoke_model(self.aws, self.name, name, call),
            read=self.usage,
            prompts=self._prompts,
        )
        self._prompts.say(f"Copies that fit: {fit.count}")
        return fit
