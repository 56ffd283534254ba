"""One graph as several releases have it: quote > review (a subgraph that asks) > send."""

from pydantic import Field, create_model

from orchestrator import END, START, Context, Graph

COMPATIBLE = {
    "body": "posted 7 ok",
    "new node": "sent audited 7 ok",
    "new field": "sent 7 ok ['late']",
    "new nested field": "sent 7 ok ['late']",
    "finished node gone": "sent 7 ok",
}
"""Each change, with the result of a run that was paused before it."""

INCOMPATIBLE = {
    "node gone": "'review/ask'",
    "subgraph gone": "graph 'review'",
    "other trigger": "graph 'deploy",
    "field gone": "'tries'",
    "nested field gone": r"items\[0\].note",
    "required field": "'size'",
    "other type": "Item.sku",
    "class gone": "'Quote'",
}
"""Each change, with what the error must name."""


def release(name, change=None, trigger="any"):
    item_fields = {"sku": (int if change == "other type" else str, ...)}
    item_fields |= {} if change == "nested field gone" else {"note": (str, "")}
    item_fields |= {"tags": (list[str], [])} if change == "new nested field" else {}
    item_fields |= {"size": (int, ...)} if change == "required field" else {}
    Item = create_model("Item", **item_fields)
    order_fields = {} if change == "field gone" else {"tries": (int, Field(0, le=0))}
    order_fields |= {"tags": (list[str], [])} if change == "new field" else {}
    Order = create_model("Order", items=(list[Item], []), **order_fields)
    Quote = create_model("Offer" if change == "class gone" else "Quote", price=(int, ...))

    def quote(sku: str, ctx: Context) -> Quote:
        ctx.state.items.append(Item(sku=sku, note="fragile"))
        if change != "field gone":
            ctx.state.tries += 1  # More than its validator allows, which must not hinder a deploy.
        return Quote(price=7)

    def ask(quote: Quote, ctx: Context) -> str:
        answer = ctx.interrupt()
        if change in ("new field", "new nested field"):
            tagged(ctx.state).tags.append("late")
        return f"{quote.price} {answer}"

    def tagged(order):
        return order if change == "new field" else order.items[0]

    def send(text: str, ctx: Context) -> str:
        tags = getattr(tagged(ctx.state), "tags", "")
        return f"{'posted' if change == 'body' else 'sent'} {text} {tags}".strip()

    key = "confirm" if change == "node gone" else "ask"
    review = Graph(Quote, str).add_node(key, ask).add_edge(START, key).add_edge(key, END)
    nodes = {
        "price" if change == "finished node gone" else "quote": quote,
        "review": ask if change == "subgraph gone" else review,
        **({"audit": lambda text: f"audited {text}"} if change == "new node" else {}),
        "send": send,
    }
    graph = Graph(str, str, state=Order)
    for key, node in nodes.items():
        graph.add_node(key, node)
    for source, target in zip([START, *nodes], [*nodes, END], strict=True):
        graph.add_edge(source, target)
    if change == "other trigger":
        trigger = "all" if trigger == "any" else "any"
    return graph.compile(f"deploy.{name.replace(' ', '-')}", trigger=trigger)
