"""Scenarios like those of `growth_scenarios`, for runs that sleep and receive signals."""

from orchestrator import Chain, Context, Each

from .growth_scenarios import Case, loop_of, one_run, scenario


def until_waiting(run, count):
    with run.events(kinds="wait_started") as events:
        for _ in range(count):
            next(events)


def signalled(builder, input, size, expected, *, waits=0, **options):
    """Sends `size` signals once the run has begun to wait that many times."""
    graph = builder.compile("grown", **options)

    def job(client):
        until_waiting(run := client.submit(graph, input), waits)
        for number in range(size):
            run.signal("job", number, id=str(number))
        run.signal("go")
        assert run.result() == expected

    return Case(graph, job)


def hold(value, ctx: Context):
    ctx.receive("go")
    return value


def take(_, ctx: Context) -> int:
    return ctx.receive("job", type=int, timeout=3600)


@scenario
def sleeping_items(size):
    def sleep(number: int, ctx: Context) -> int:
        ctx.sleep(0.01)
        return number

    return one_run(Chain(list, list).append(Each(sleep)), list(range(size)), list(range(size)))


@scenario
def receivers(size):
    builder = (
        Chain(list, list).append(Each(take)).append(hold).append(lambda items: sorted(items), key="sort")
    )
    return signalled(builder, [0] * size, size, list(range(size)), waits=size)


@scenario
def kept_signals(size):
    """They all come early, and a loop takes one in each step."""

    def step(left: int, ctx: Context) -> int:
        assert take(None, ctx) == size - left
        return left - 1

    builder = Chain(int, int).append(hold).append(loop_of(step).compile(max_steps=size + 1))
    return signalled(builder, size, size, 0)


@scenario
def signals_to_one_node(size):
    def collect(count: int, ctx: Context) -> int:
        return sum(take(None, ctx) for _ in range(count))

    return signalled(Chain(int, int).append(collect).append(hold), size, size, sum(range(size)))
