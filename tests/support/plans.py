from asyncbench.planning.planner import Planner


def plan(spec, **options):
    return Planner(**options).plan(spec).plan
