"""The tables of a spec, key by key. What one key means for another is in `checks`.

Each table has a class, whose attributes hold checked values, and a TypedDict of what may be
written for them. The TypedDict types both the constructor's keywords and a plain dict.
"""

from asyncbench.spec.sections.base import DurationLike, StrPath, UntypedDict
from asyncbench.spec.sections.deploy import (
    MEMORY_SIZES_MB,
    NEW_MODEL,
    ON_INSTANCES,
    SERVERLESS,
    Deploy,
    DeployDict,
    MemorySize,
)
from asyncbench.spec.sections.hooks import Hooks, HooksDict
from asyncbench.spec.sections.load import (
    ENDINGS,
    LOADS,
    ArrivalPattern,
    Cluster,
    ClusterDict,
    Load,
    LoadDict,
    Stage,
    StageDict,
    StageEnd,
    Warmup,
    WarmupDict,
)
from asyncbench.spec.sections.models import MODEL_SOURCES, ModelPick, Models, ModelsDict, SendAs
from asyncbench.spec.sections.replay import REPLAY_ONLY, ROW_ARGUMENTS, ROW_BODIES
from asyncbench.spec.sections.requests.chat import Chat, ChatDict, Prefix, PrefixDict
from asyncbench.spec.sections.requests.request import (
    BODY_SOURCES,
    OWN_ROUTING,
    BodyOrder,
    Datatype,
    Expect,
    ExpectDict,
    RequestDict,
    RequestSpec,
    Tensor,
    TensorDict,
)
from asyncbench.spec.sections.results import Report, ReportDict, Slo, SloDict
from asyncbench.spec.sections.root import RequestLike, SpecDict, SpecRoot, StageLike
from asyncbench.spec.sections.simulator import MADE_UP_MODEL, Simulator, SimulatorDict
from asyncbench.spec.sections.sweep import Sweep, SweepDict
from asyncbench.spec.sections.target import ENDPOINT_ONLY, Target, TargetDict, TransportName

__all__ = [
    "BODY_SOURCES",
    "ENDINGS",
    "ENDPOINT_ONLY",
    "LOADS",
    "MADE_UP_MODEL",
    "MEMORY_SIZES_MB",
    "MODEL_SOURCES",
    "NEW_MODEL",
    "ON_INSTANCES",
    "OWN_ROUTING",
    "REPLAY_ONLY",
    "ROW_ARGUMENTS",
    "ROW_BODIES",
    "SERVERLESS",
    "ArrivalPattern",
    "BodyOrder",
    "Chat",
    "ChatDict",
    "Cluster",
    "ClusterDict",
    "Datatype",
    "Deploy",
    "DeployDict",
    "DurationLike",
    "Expect",
    "ExpectDict",
    "Hooks",
    "HooksDict",
    "Load",
    "LoadDict",
    "MemorySize",
    "ModelPick",
    "Models",
    "ModelsDict",
    "Prefix",
    "PrefixDict",
    "Report",
    "ReportDict",
    "RequestDict",
    "RequestLike",
    "RequestSpec",
    "SendAs",
    "Simulator",
    "SimulatorDict",
    "Slo",
    "SloDict",
    "SpecDict",
    "SpecRoot",
    "Stage",
    "StageDict",
    "StageEnd",
    "StageLike",
    "StrPath",
    "Sweep",
    "SweepDict",
    "Target",
    "TargetDict",
    "Tensor",
    "TensorDict",
    "TransportName",
    "UntypedDict",
    "Warmup",
    "WarmupDict",
]
