"""Who is compared, under which conditions, and with which settings: the best found by trial."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Condition:
    name: str
    title: str
    cores: int
    busy: bool = False


CONDITIONS = {
    each.name: each
    for each in (
        Condition("two_cores", "Two cores", 2),
        Condition("one_core", "One core", 1),
        Condition("beside_busy", "Two cores, beside a busy process", 2, busy=True),
    )
}

CONDA = "`micromamba create -p DIR -c conda-forge taskflow tbb-devel mimalloc`, then `--prefix DIR`"
INSTALL = {
    "libomp": "LLVM OpenMP: install clang and libomp-dev",
    "libgomp": "GNU OpenMP: install g++",
    "taskflow": f"Taskflow: install version 4, or {CONDA}",
    "tbb": f"oneTBB: install 2022.3 or later, or {CONDA}",
    "starpu": "StarPU: install libstarpu-dev",
}

# The first is like for like: it alone places the tasks itself, as the peers do.
OURS = ("pool", "brief", "workers")

PATTERNS = ("chain", "independent", "fan", "stencil", "random", "pingpong", "training")
TINY_TASKS = (*PATTERNS, "metg", "round_trip")

GRAPHS = ("irregular", "cholesky", "lu", "wavefront", "branches", "transformer")
# Runs that each fill a table of their own, with the names of its rows. They need two free cores.
TABLES = {
    "spin": GRAPHS,
    "sleep": GRAPHS,
    "eager": ("1", "16", "256", "4096"),
    "cholesky": ("16", "32", "64", "128", "256", "384"),
}


@dataclass(frozen=True)
class Contender:
    name: str
    program: str
    settings: dict[str, str] = field(default_factory=dict)
    conditions: tuple[str, ...] = tuple(CONDITIONS)
    most_cores: int = 2
    metg_settings: dict[str, str] = field(default_factory=dict)
    runs: tuple[str, ...] = TINY_TASKS


def contenders(mimalloc: str | None) -> list[Contender]:
    # Spinning is best on free cores and hopeless on one. Beside a busy process both are tried.
    active = {"OMP_WAIT_POLICY": "active", "OMP_PROC_BIND": "true"}
    passive = {"OMP_WAIT_POLICY": "passive", "OMP_PROC_BIND": "false"}
    on_two = ("two_cores", "beside_busy")
    crowded = ("one_core", "beside_busy")
    unthrottled = {"KMP_ENABLE_TASK_THROTTLING": "0"}  # Throttling runs tasks inside Submit.
    starpu = {
        "STARPU_SILENT": "1",
        "STARPU_SCHED": "lws",
        "STARPU_NCPU": "1",
        "STARPU_NCUDA": "0",
        "STARPU_NOPENCL": "0",
        "STARPU_WORKERS_GETBIND": "1",  # Or its workers leave the cores that it was given.
        "STARPU_LIMIT_MIN_SUBMITTED_TASKS": "1000",
        "STARPU_LIMIT_MAX_SUBMITTED_TASKS": "2000",
    } | ({"LD_PRELOAD": mimalloc} if mimalloc else {})
    placed = ("spin", "sleep", "eager")
    one_blas = {"OPENBLAS_NUM_THREADS": "1"}

    def cholesky(name: str, program: str, settings: dict[str, str]) -> Contender:
        return Contender(name, f"cholesky-{program}", settings | one_blas, runs=("cholesky",))

    return [
        Contender("pool", "eagervm", {"BRIEF": "0", "POOL": "1"}),
        Contender("brief", "eagervm", {"BRIEF": "1"}),
        Contender("workers", "eagervm", {"BRIEF": "0"}),
        Contender("oneTBB", "tbb"),
        Contender("Taskflow", "taskflow", {"WORKERS": "2"}, on_two),
        # Tiny tasks run faster with no second core to share cache lines with.
        Contender("Taskflow, one core", "taskflow", {"WORKERS": "1"}, most_cores=1),
        Contender("LLVM OpenMP", "libomp", active | unthrottled, on_two),
        Contender("LLVM OpenMP, passive", "libomp", passive | unthrottled, crowded),
        Contender("GNU OpenMP", "libgomp", active, on_two),
        Contender("GNU OpenMP, passive", "libgomp", passive, crowded),
        Contender("StarPU", "starpu", starpu, metg_settings={"STARPU_NCPU": "2"}),
        Contender("pool", "placement-eagervm", {"POOL": "1"}, runs=placed),
        Contender("brief", "placement-eagervm", {"BRIEF": "1"}, runs=("eager",)),
        Contender("workers", "placement-eagervm", runs=placed),
        Contender("oneTBB", "placement-tbb", runs=placed),
        Contender("Taskflow", "placement-taskflow", runs=placed),
        Contender("LLVM OpenMP", "placement-libomp", active | unthrottled, runs=("spin", "eager")),
        Contender("LLVM OpenMP", "placement-libomp", unthrottled, runs=("sleep",)),
        Contender("GNU OpenMP", "placement-libgomp", active, runs=("spin", "eager")),
        cholesky("pool", "eagervm", {}),
        cholesky("LLVM OpenMP", "libomp", active),
        cholesky("LLVM OpenMP, unthrottled", "libomp", active | unthrottled),
        cholesky("GNU OpenMP", "libgomp", active),
    ]
